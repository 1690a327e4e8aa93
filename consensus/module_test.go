package consensus

import (
	"context"
	"log/slog"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/core"
	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/clock"
	"github.com/lockstep-rsm/lockstep/internal/confirm"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/disk"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/liveconfig"
	"github.com/lockstep-rsm/lockstep/internal/outbox"
	"github.com/lockstep-rsm/lockstep/internal/run"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

var testLimits = lockstep.Limits{MaxMessageBytes: 1 << 10, MaxSessions: 10, MaxTimers: 10, OutboxSoftBytes: 1 << 10, OutboxHardBytes: 1 << 20}

// leader is a module whose loop does not run, and that has just been elected in term 2. The test is its Raft and its agent.
type leader struct {
	*Module
	// Storage is nil, since these tests ask only what is defined below.
	core.Storage
	t        *testing.T
	proposed [][]byte
	requests uint64
}

func (*leader) AcceptedLoss() (lockstep.Term, lockstep.Position) { return 0, 0 }
func (*leader) LastProposal(lockstep.Position) lockstep.Position { return 0 }
func (*leader) CommitPosition() lockstep.Position                { return 0 }
func (*leader) LogBytes(_, _ lockstep.Position) int64            { return 0 }
func (*leader) NewestImage() (lockstep.Position, int64)          { return 0, 0 }
func (*leader) Report([]byte)                                    {}
func (*leader) SetFit(bool)                                      {}
func (*leader) HasPeers() bool                                   { return true }
func (l *leader) Propose(entry []byte)                           { l.proposed = append(l.proposed, slices.Clone(entry)) }

func newLeader(t *testing.T, logs slog.Handler) *leader {
	ctx, stop := context.WithCancelCause(context.Background())
	votes, err := disk.OpenNote(vfs.NewMem(), "votes")
	require.NoError(t, err)
	l, link := &leader{t: t}, control.NewLink()
	l.Module = New(ctx, Config{
		Core: core.Config{Tally: confirm.Config{Self: 1}, Storage: l, Random: func() uint64 { return 1 }, Limits: testLimits, SessionTimeout: time.Minute},
		Raft: l, View: NewRaftView(link, stop, func() {}), Link: link, Stop: stop, Votes: votes,
		ClientAddresses: func() []string { return nil }, Logger: slog.New(logs),
	})
	t.Cleanup(func() {
		stop(core.ErrStopped)
		assert.NoError(t, l.Close())
	})
	l.SetMembers(map[ids.Replica]bool{1: true, 2: true, 3: true})
	l.config.View.LeaderChanged(2, 1)
	l.Parts().Clock.Do(func(c *core.Clock) {
		c.Hear(2, clock.Reading{Wall: 1}, c.Instant())
		c.Steer(clock.Reading{Wall: 1}, c.Instant())
	})
	require.Len(t, l.applyProposed(), 1)
	l.wake(control.LeadershipStarted{Term: 2, Config: &liveconfig.State{Limits: testLimits}}, false)
	return l
}

// applyProposed has the batches pass the fence, and returns them.
func (l *leader) applyProposed() (batches []batch.Batch) {
	for _, entry := range l.proposed {
		var b batch.Batch
		require.NoError(l.t, b.Decode(entry))
		batches = append(batches, b)
		l.config.Link.SetProgress(control.Progress{Term: 2, NextBatch: b.Number + 1}, false)
	}
	l.proposed = nil
	return batches
}

// accept gives a session a connection, whose reader and writer do not run.
func (l *leader) accept(c *connection, box *outbox.Outbox) *connection {
	require.NoError(l.t, l.connect(c, wire.Connect{Connection: 1}, core.Caller{}))
	l.applyProposed()
	l.requests++
	l.wake(control.SessionConnected{Term: 2, Request: l.requests, Session: control.Session{Outbox: box, Epoch: l.requests}}, false)
	return c
}

// blockedHandler takes no line until it is closed.
type blockedHandler struct {
	slog.Handler
	unblocked chan struct{}
	messages  *[]string
}

func (blockedHandler) Enabled(context.Context, slog.Level) bool { return true }

func (h blockedHandler) Handle(_ context.Context, r slog.Record) error {
	<-h.unblocked
	*h.messages = append(*h.messages, r.Message)
	return nil
}

func TestALogHandlerThatBlocksHoldsUpNoMessage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		logs := blockedHandler{unblocked: make(chan struct{}), messages: new([]string)}
		l := newLeader(t, logs) // its election is logged
		for range 2 * maxQueuedLines {
			l.wake(control.LeadershipStarted{Term: 2, Config: &liveconfig.State{Limits: testLimits}, Unfit: assert.AnError}, false)
		}
		c := l.connectReading(outbox.New(1, run.Run{First: 1}), 1, new(wire.Encoder).Ingress(wire.Ingress{Messages: messages(1, 60)}))
		require.NoError(t, l.readWithinCredit(c))
		require.Len(t, l.applyProposed()[0].Runs, 1)

		close(logs.unblocked)
		synctest.Wait()
		assert.Equal(t, []string{"a leader was elected", "some lines are missing from this log, since its handler was too slow"}, (*logs.messages)[:2])
	})
}

func TestAWaitEndsWithItsConditionAndLeavesNothingBehind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLeader(t, slog.DiscardHandler)
		await := func(ctx context.Context, position lockstep.Position) <-chan error {
			result := make(chan error, 1)
			go func() {
				result <- l.Parts().Observed.Await(ctx, func(o *core.Observation) bool { return o.Progress.Applied >= position })
			}()
			synctest.Wait()
			return result
		}
		ctx, cancel := context.WithCancel(t.Context())
		near, far := await(t.Context(), 5), await(ctx, 1000)
		require.True(t, l.config.Link.Awaited.Load(), "the agent must wake the loop")
		l.config.Link.SetProgress(control.Progress{Term: 2, NextBatch: 1, Applied: 5}, false)
		l.config.Link.Output.Release(5)
		l.wake(nil, false)
		require.NoError(t, <-near)

		cancel()
		require.ErrorIs(t, <-far, context.Canceled)
		l.wake(nil, false)
		assert.Empty(t, l.waiters)
		assert.False(t, l.config.Link.Awaited.Load())
		assert.Empty(t, l.config.Link.Commands, "the agent keeps nothing for a waiter")
	})
}

func TestABatchIsTimedOnceAndOnlyByItsProposer(t *testing.T) {
	var timer commitTimer
	timer.committed(0, 0)
	const number = 7 + core.MaxUnapplied
	timer.proposed(2, number)
	timer.committed(1, number)
	timer.committed(2, number-core.MaxUnapplied)
	require.Zero(t, timer.times.Read().Count())
	timer.committed(2, number)
	timer.committed(2, number)
	require.EqualValues(t, 1, timer.times.Read().Count())
}
