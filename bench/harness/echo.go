package harness

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"sync"

	"github.com/lockstep-rsm/lockstep/service"
)

// echoPeriod is prime, so that payloads of any smaller size start at every offset before one recurs.
const echoPeriod = 1<<20 - 3

// Echo is a service that returns each message, and random messages of one size, which must not be negative.
func Echo(payloadBytes int) Workload {
	pool := sync.OnceValue(func() []byte {
		random := make([]byte, echoPeriod+payloadBytes)
		_, _ = rand.NewChaCha8([32]byte{}).Read(random) // it never fails
		return random
	})
	return Workload{
		Name: "echo", PayloadBytes: payloadBytes,
		Service: func() service.ClusteredService { return echoService{} },
		Generator: func(session, sessions int) Generator {
			return &echoGenerator{pool: pool(), size: uint64(payloadBytes), start: uint64(session) * echoPeriod / uint64(sessions)}
		},
	}
}

type echoService struct{ service.Base }

func (echoService) OnStart(service.Cluster, *service.Snapshot) error      { return nil }
func (echoService) OnSessionMessage(s *service.ClientSession, msg []byte) { s.Offer(msg) }
func (echoService) OnTakeSnapshot(io.Writer) error                        { return nil }

// echoGenerator cuts each payload from the pool at a place that its number gives, so nothing need be
// kept in order to check the reply.
type echoGenerator struct {
	pool        []byte
	start, size uint64
}

func (g *echoGenerator) Message(n uint64) []byte {
	return g.pool[(g.start+n*g.size)%echoPeriod:][:g.size]
}

func (g *echoGenerator) Check(n uint64, reply []byte) (bool, error) {
	if n == 0 || !bytes.Equal(reply, g.Message(n)) {
		return false, errors.New("it is not the echo of the message")
	}
	return true, nil
}
