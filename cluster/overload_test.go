package cluster

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/run"
	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/wire"
	"github.com/lockstep-rsm/lockstep/service"
)

const mib = 1 << 20

// worker counts the messages that start with a zero byte, and answers the others:
//
//	count      with the session's count
//	reply N    with N bytes
//	timer N    with the error of scheduling timer N
type worker struct {
	service.Base
	cluster service.Cluster
	counts  map[service.SessionID]uint64
	// While slow is set, it takes a millisecond for each 16 KiB.
	slow *atomic.Bool
	owed int
}

func (w *worker) OnStart(c service.Cluster, snapshot *service.Snapshot) error {
	w.cluster, w.counts = c, map[service.SessionID]uint64{}
	for snapshot != nil {
		var pair [2]uint64
		if err := binary.Read(snapshot, binary.LittleEndian, &pair); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		w.counts[service.SessionID(pair[0])] = pair[1]
	}
	return nil
}

func (w *worker) OnTakeSnapshot(to io.Writer) error {
	var pairs [][2]uint64
	for s := range w.cluster.Sessions() {
		pairs = append(pairs, [2]uint64{uint64(s.ID()), w.counts[s.ID()]})
	}
	return binary.Write(to, binary.LittleEndian, pairs)
}

func (w *worker) OnSessionMessage(s *service.ClientSession, msg []byte) {
	if msg[0] == 0 {
		w.counts[s.ID()]++
		w.owed += len(msg)
		if w.owed >= 16<<10 {
			if w.slow.Load() {
				time.Sleep(time.Duration(w.owed>>14) * time.Millisecond)
			}
			w.owed = 0
		}
		return
	}
	var verb string
	var n uint64
	_, _ = fmt.Sscan(string(msg), &verb, &n)
	switch verb {
	case "count":
		s.Offer(fmt.Append(nil, w.counts[s.ID()]))
	case "reply":
		s.Offer(make([]byte, n))
	case "timer":
		s.Offer(fmt.Append(nil, w.cluster.ScheduleTimer(service.Timer{ID: n, Deadline: w.cluster.Time().Add(time.Hour)})))
	}
}

func startWorker(t *testing.T, config Config) *Node {
	config.Dir = t.TempDir()
	node, err := Start(t.Context(), config, func() service.ClusteredService { return &worker{slow: new(atomic.Bool)} })
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, node.Close()) })
	return node
}

func patient(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	t.Cleanup(cancel)
	return ctx
}

// dialAll opens sessions that are abandoned when the test ends.
func dialAll(t *testing.T, config client.Config, count int) []*client.Session {
	ctx, sessions, errs := patient(t), make([]*client.Session, count), make([]error, count)
	var dialing sync.WaitGroup
	for i := range sessions {
		dialing.Go(func() {
			sessions[i], errs[i] = client.Dial(ctx, config)
			if errs[i] == nil {
				t.Cleanup(func() { _ = sessions[i].Close(ctx) })
			}
		})
	}
	dialing.Wait()
	require.NoError(t, errors.Join(errs...))
	return sessions
}

func askWorker(t *testing.T, s *client.Session, format string, args ...any) string {
	t.Helper()
	replies, err := s.Call(patient(t), fmt.Appendf(nil, format, args...))
	require.NoError(t, err)
	require.Len(t, replies, 1)
	return string(replies[0])
}

func requireCount(t *testing.T, s *client.Session, want uint64) {
	t.Helper()
	require.Equal(t, fmt.Sprint(want), askWorker(t, s, "count"))
}

func TestAMessageOrReplyMayHaveExactlyTheLimit(t *testing.T) {
	t.Parallel()
	for configured, limit := range map[int64]int{0: mib, 20: 20, wire.MaxMessageBytes: wire.MaxMessageBytes} {
		s := dialAll(t, startWorker(t, Config{Limits: Limits{MaxMessageBytes: configured}}).ClientConfig(), 1)[0]
		_, err := s.TrySend(make([]byte, limit+1))
		require.ErrorIs(t, err, client.ErrTooLarge)
		require.ErrorContains(t, err, fmt.Sprint("limit is ", limit))
		_, err = s.TrySend(make([]byte, limit))
		require.NoError(t, err)
		requireCount(t, s, 1)

		require.Equal(t, limit, len(askWorker(t, s, "reply %d", limit))) //nolint:testifylint // Len would print it all
		_, err = s.TrySend(fmt.Append(nil, "reply ", limit+1))
		require.NoError(t, err)
		_, err = s.Receive(patient(t))
		closed, _ := errors.AsType[*client.ClosedError](err)
		require.NotNil(t, closed, err)
		require.Equal(t, client.ReplyTooLarge, closed.Reason.Cause)
	}
}

func TestTheTimerAfterTheLimitIsRefused(t *testing.T) {
	t.Parallel()
	s := dialAll(t, startWorker(t, Config{Limits: Limits{MaxTimers: 2}}).ClientConfig(), 1)[0]
	for _, id := range []int{1, 2, 2} {
		require.Equal(t, "<nil>", askWorker(t, s, "timer %d", id))
	}
	require.Contains(t, askWorker(t, s, "timer 3"), service.ErrTooManyTimers.Error())
}

func openRaw(t *testing.T, node *Node, token byte) rawClient {
	c := dialRaw(t, node, wire.Version, new(wire.Encoder).Connect(wire.Connect{Token: [32]byte{token}, Connection: 1}))
	c.await(schema.BodyConnected)
	c.await(schema.BodyEgress)
	return c
}

func ingressSaying(times int, text string) []byte {
	var q run.Queue
	for range times {
		copy(q.Append(len(text)), text)
	}
	return new(wire.Encoder).Ingress(wire.Ingress{Messages: q.Take(math.MaxInt)})
}

// untilHungUp writes a piece at each interval, and has a healthy session served between them, until the
// node ends the connection.
func untilHungUp(t *testing.T, conn net.Conn, healthy *client.Session, interval time.Duration, piece func() []byte) {
	for ctx := patient(t); ctx.Err() == nil; time.Sleep(interval) {
		requireCount(t, healthy, 0)
		if _, err := conn.Write(piece()); err != nil {
			require.NotErrorIs(t, err, os.ErrDeadlineExceeded)
			return
		}
	}
	t.Fatal("the node never hung up")
}

func byteByByte(frame []byte) func() []byte {
	return func() (next []byte) {
		next, frame = frame[:1], frame[1:]
		return next
	}
}

func TestASlowClientIsDroppedAndHoldsUpNobody(t *testing.T) {
	t.Parallel()
	node := startWorker(t, Config{SessionTimeout: 2 * time.Second})
	healthy := dialAll(t, node.ClientConfig(), 1)[0]

	// Both at once, since each takes seconds of waiting.
	var cases sync.WaitGroup
	for name, test := range map[string]func(*testing.T){
		"a byte a second in its first frame": func(t *testing.T) {
			frame := new(wire.Encoder).Admin([]byte(strings.Repeat(" ", 1000)))
			untilHungUp(t, dialRaw(t, node, wire.Version, nil).conn, healthy, time.Second, byteByByte(frame))
		},
		"it never reads": func(t *testing.T) {
			c := openRaw(t, node, 2)
			// Far more than the sockets hold, so that the node's write blocks.
			c.say(ingressSaying(30, fmt.Sprint("reply ", mib)))
			untilHungUp(t, c.conn, healthy, 50*time.Millisecond, func() []byte {
				return new(wire.Encoder).Ingress(wire.Ingress{Credit: math.MaxInt64})
			})
		},
	} {
		cases.Go(func() { t.Run(name, test) })
	}
	cases.Wait()
}

// There are more of them than the leader lends room to, and they speak often enough not to be disconnected.
func TestClientsThatTrickleLargeMessagesHoldUpNobody(t *testing.T) {
	t.Parallel()
	const tricklers, begun = 80, 20 << 10
	node := startWorker(t, Config{})
	healthy, frame := dialAll(t, node.ClientConfig(), 1)[0], ingressOf(1, mib)
	ctx, stop := context.WithCancel(t.Context())
	var trickling sync.WaitGroup
	defer trickling.Wait()
	defer stop()
	// Credit shrinks as sessions open. These idle ones see to it that every trickler's frame is past its own.
	dialAll(t, node.ClientConfig(), 64)
	for i := range byte(tricklers) {
		c := openRaw(t, node, i)
		c.say(frame[:begun])
		trickling.Go(func() {
			for next := byteByByte(frame[begun:]); ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
				_, _ = c.conn.Write(next())
			}
		})
	}
	requireCount(t, healthy, 0)
	late := dialAll(t, node.ClientConfig(), 1)[0]
	for range 3 {
		_, err := late.Send(patient(t), make([]byte, mib))
		require.NoError(t, err)
	}
	requireCount(t, late, 3)
}
