package harness_test

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"log"
	"time"

	"github.com/lockstep-rsm/lockstep/bench/harness"
	"github.com/lockstep-rsm/lockstep/service"
)

// squarer is the service under test: it answers a number with its square.
type squarer struct {
	service.Base
	reply []byte
}

func (*squarer) OnStart(service.Cluster, *service.Snapshot) error { return nil }
func (*squarer) OnTakeSnapshot(io.Writer) error                   { return nil }

func (q *squarer) OnSessionMessage(s *service.ClientSession, msg []byte) {
	n, _ := binary.Uvarint(msg)
	q.reply = binary.AppendUvarint(q.reply[:0], n*n)
	s.Offer(q.reply)
}

// counter is its generator. It reuses one buffer, and can tell a reply from the message's number alone.
type counter struct{ message []byte }

func (c *counter) Message(n uint64) []byte {
	c.message = binary.AppendUvarint(c.message[:0], n)
	return c.message
}

func (*counter) Check(n uint64, reply []byte) (last bool, err error) {
	if square, _ := binary.Uvarint(reply); square != n*n {
		return false, fmt.Errorf("%d is not the square of %d", square, n)
	}
	return true, nil
}

var squares = harness.Workload{
	Name:         "squares",
	PayloadBytes: 3,
	Service:      func() service.ClusteredService { return new(squarer) },
	Generator:    func(_, _ int) harness.Generator { return new(counter) },
}

// Each node is this same executable, so main, or here TestMain, begins with harness.ServeNode(squares).
func Example() {
	result, err := harness.Run(context.Background(), harness.Options{Duration: 200 * time.Millisecond},
		harness.Case{Workload: squares, InFlight: 256},
		harness.Case{Workload: squares, Rate: 5_000, Sessions: 10},
	)
	if err != nil {
		log.Fatal(err)
	}
	// result.WriteTable(os.Stdout) shows the figures, and result.WriteHTML plots them.
	for _, row := range result.Rows {
		fmt.Println(row.Setup)
	}
	fmt.Println(result.Rows[1].Messages, "replies checked in the open loop")
	// Output:
	// lockstep, processes, squares of 3 B, 3 nodes, 1 session, 256 in flight
	// lockstep, processes, squares of 3 B, 3 nodes, 10 sessions, 5,000/s
	// 1000 replies checked in the open loop
}
