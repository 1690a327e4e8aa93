package consensus

import (
	"bytes"
	"log/slog"
	"math"
	"net"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/core"
	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/liveconfig"
	"github.com/lockstep-rsm/lockstep/internal/outbox"
	"github.com/lockstep-rsm/lockstep/internal/run"
	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

func messages(count, size int) run.Run {
	var q run.Queue
	for range count {
		q.Append(size)
	}
	return q.Take(math.MaxInt)
}

// connectReading gives a session a connection that has some credit, and brings the given bytes.
func (l *leader) connectReading(box *outbox.Outbox, credit uint64, stream []byte) *connection {
	socket, _ := net.Pipe()
	c := l.accept(l.newConnection(socket, wire.NewReader(bytes.NewReader(stream)), 0), box)
	c.messageCredit.Store(credit)
	return c
}

func (l *leader) setLimits(limits lockstep.Limits) {
	l.wake(control.ActionApplied{
		Term: 2, Request: batch.ClusterActionRequest{Action: schema.ActionConfigure, Change: new(batch.ConfigChange)}, Config: control.ConfigDecided{State: &liveconfig.State{Limits: limits}},
	}, false)
}

func TestIngressFollowsTheLimitOnMessages(t *testing.T) {
	l := newLeader(t, slog.DiscardHandler)
	// It is larger than the whole pool for loans, once the limit has been lowered again.
	frame := new(wire.Encoder).Ingress(wire.Ingress{Messages: messages(1, 8<<20)})
	require.ErrorIs(t, l.readWithinCredit(l.connectReading(outbox.New(1, run.Run{First: 1}), 1, frame)), wire.ErrMalformed)

	old, raised := l.connectReading(outbox.New(2, run.Run{First: 1}), 1, frame), testLimits
	raised.MaxMessageBytes = 8 << 20
	l.setLimits(raised)
	l.setLimits(testLimits)
	require.ErrorIs(t, l.readWithinCredit(l.connectReading(outbox.New(3, run.Run{First: 1}), 1, frame)), wire.ErrMalformed)
	require.NoError(t, l.readWithinCredit(old), "it may have sent before it heard")
}

func TestAFrameThatOnlyTricklesGetsNoLoan(t *testing.T) {
	l := newLeader(t, slog.DiscardHandler)
	frame := new(wire.Encoder).Ingress(wire.Ingress{Messages: messages(1000, 60)})
	for arrived, lent := range map[int]bool{core.FreeOverdraft: false, 2 * core.FreeOverdraft: true} {
		c := l.connectReading(outbox.New(1, run.Run{First: 1}), 1, frame[:arrived])
		c.ended.Store(true) // so that a reader which borrows leaves the grant where it is
		require.Error(t, l.readWithinCredit(c))
		assert.Equal(t, lent, len(c.loans) == 1)
	}
}

func TestAReaderThatWaitsForALoanEndsWithItsTerm(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLeader(t, slog.DiscardHandler)
		holder := l.connectReading(outbox.New(1, run.Run{First: 1}), 1, nil)
		l.step(func(*core.Core) { require.NoError(t, holder.state.Borrow(1<<30)) })
		c := l.connectReading(outbox.New(2, run.Run{First: 1}), 1, new(wire.Encoder).Ingress(wire.Ingress{Messages: messages(1000, 60)}))
		read := make(chan error, 1)
		go func() { read <- l.readWithinCredit(c) }()
		synctest.Wait()
		require.Empty(t, read)
		l.config.View.LeaderChanged(3, 2)
		l.wake(nil, false)
		require.ErrorIs(t, <-read, core.ErrConnectionEnded)
	})
}

func TestRepliesReachTheNewerOfTwoConnectionsWhicheverWriterStartsLast(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, box := newLeader(t, slog.DiscardHandler), outbox.New(1, run.Run{First: 1})
		dead := l.connectReading(box, 1, nil)
		socket, client := net.Pipe()
		live := l.accept(l.newConnection(socket, nil, 0), box)
		live.grantReplies(1 << 10)
		frames := wire.NewReader(client)
		write := func(c *connection) {
			go c.egress.run(time.Hour, t.Context().Done())
		}
		write(live)
		for _, kind := range []schema.Body{schema.BodyConnected, schema.BodyEgress} { // the second has the credit
			frame, err := frames.Next(1 << 10)
			require.NoError(t, err)
			require.Equal(t, kind, frame.Kind)
		}
		write(dead)
		synctest.Wait()

		begun := time.Now()
		box.Append(0, []byte("a reply"))
		box.Release(box.Publish(outbox.Update{})).Push()
		_, err := frames.Next(1 << 10)
		require.NoError(t, err)
		assert.Zero(t, time.Since(begun), "it has waited for a keepalive")
	})
}

// Whatever a client sends in a session, each batch decodes, and holds its messages in order and within the limit.
func FuzzSession(f *testing.F) {
	var e wire.Encoder
	first, second := messages(2, 60), messages(1, 60)
	second.First = 3
	f.Add(slices.Concat(
		slices.Clone(e.Ingress(wire.Ingress{Messages: first, Credit: 9})), slices.Clone(e.Ingress(wire.Ingress{Messages: second, Received: 5})),
		slices.Clone(e.Close()), e.Release(),
	))
	f.Add(e.Connect(wire.Connect{}))
	f.Fuzz(func(t *testing.T, stream []byte) {
		l := newLeader(t, slog.DiscardHandler)
		c, next := l.connectReading(outbox.New(1, run.Run{First: 1}), 1<<10, stream), uint64(1)
		for l.readWithinCredit(c) == nil {
			for _, b := range l.applyProposed() {
				for _, r := range b.Runs {
					require.NoError(t, r.Messages.Check(0, int(testLimits.MaxMessageBytes)))
					require.Equal(t, next, r.Messages.First)
					next += uint64(r.Messages.Count)
				}
			}
		}
		l.drop(c)
		// Only a pool that has been repaid in full lends more than its size.
		other := l.connectReading(outbox.New(2, run.Run{First: 1}), 1, nil)
		l.step(func(*core.Core) { require.NoError(t, other.state.Borrow(1<<30)) })
		require.Len(t, other.loans, 1)
	})
}
