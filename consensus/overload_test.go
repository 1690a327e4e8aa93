package consensus

import (
	"bytes"
	"math"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/internal/auth"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/outbox"
	"github.com/lockstep-rsm/lockstep/internal/run"
	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

// pastCredit is a frame that needs a loan on a connection with little credit.
func pastCredit() *wire.Reader {
	return wire.NewReader(bytes.NewReader(new(wire.Encoder).Ingress(wire.Ingress{Messages: messagesOf(1000)})))
}

func fullOutbox(session ids.Session) *outbox.Outbox {
	box := outbox.New(session, run.Run{First: 1})
	box.Append(0, make([]byte, 2*testLimits.OutboxSoftBytes))
	box.Release(box.Publish(outbox.Update{}))
	return box
}

// withOneLoan has a pool that a connection with a full outbox has used up.
func withOneLoan(t *testing.T) (l leader, debtor *connection) {
	l = newLeader(t)
	pool := &l.leadership.sequencer.overdraft
	debtor = l.connect(fullOutbox(1), 1)
	require.NoError(t, l.readWithinPool(debtor, pastCredit(), nil))
	require.Equal(t, len(messagesOf(1000).Bytes), pool.lent)
	require.Empty(t, l.proposed, "its messages wait for its acks")
	pool.size = pool.lent * 3 / 2
	return l, debtor
}

func TestAClientThatDoesNotReceiveCannotKeepTheOverdraftFromOthers(t *testing.T) {
	l, debtor := withOneLoan(t)
	other := l.connect(outbox.New(2, run.Run{First: 1}), 1)

	require.NoError(t, l.readWithinPool(other, pastCredit(), nil))
	assert.Len(t, l.proposed, 2)
	assert.Zero(t, l.leadership.sequencer.overdraft.lent)
	assert.Zero(t, debtor.source.messages.Size()+other.source.messages.Size())
}

func TestAClientThatWaitsForAnOverdraftIsNotSilentAndMayLeave(t *testing.T) {
	l, debtor := withOneLoan(t)
	l.leadership.sequencer.started = false // nothing is sequenced
	other, gone, read := l.connect(outbox.New(2, run.Run{First: 1}), 1), make(chan struct{}), make(chan error)
	go func() { read <- l.readWithinPool(other, pastCredit(), gone) }()
	require.Eventually(t, func() bool {
		l.mu.Lock()
		defer l.mu.Unlock()
		return other.session.unread()
	}, time.Minute, time.Millisecond)

	l.pass(time.Minute)
	assert.Equal(t, schema.EndingExpired, debtor.session.ending)
	assert.Equal(t, schema.EndingNone, other.session.ending)

	close(gone)
	require.ErrorIs(t, <-read, net.ErrClosed)
	l.leadership.drop(other)
	l.leadership.drop(debtor)
	assert.Zero(t, l.leadership.sequencer.overdraft.lent)
	assert.Empty(t, l.leadership.sequencer.overdraft.waiting)
}

func TestAFrameThatOnlyTricklesGetsNoOverdraft(t *testing.T) {
	l := newLeader(t)
	var large run.Queue
	large.Append(2 * freeOverdraft)
	frame := new(wire.Encoder).Ingress(wire.Ingress{Messages: large.Take(math.MaxInt)})
	c := l.connect(outbox.New(1, run.Run{First: 1}), 1)
	require.Error(t, l.readWithinPool(c, wire.NewReader(bytes.NewReader(frame[:freeOverdraft])), nil))
	assert.Nil(t, c.source.debt.granted)
}

func TestOpensThatWaitLeaveConnectionsForOthers(t *testing.T) {
	l := newLeader(t)
	l.leadership.sequencer.suspended = true
	opens := 0
	for ; opens < int(testLimits.MaxSessions)+spareConnections && l.checkRoom(nil) == nil; opens++ {
		l.leadership.admit(new(connection), wire.Connect{}, auth.Principal{})
	}
	assert.Equal(t, int(testLimits.MaxSessions)+spareConnections/2, opens)
	assert.ErrorContains(t, l.checkRoom(nil), "wait to be opened")
}

func TestALoanIsTakenBackOnlyFromAFrameThatDawdlesWhileOthersWait(t *testing.T) {
	frames := wire.NewReader(bytes.NewReader(bytes.Repeat(new(wire.Encoder).Admin(make([]byte, 2*freeOverdraft)), 100)))
	pool, holder := overdraft{size: 1}, debt{frames: frames}
	pool.ask(&holder, 1)
	dawdlesWithin := func(d time.Duration) (dawdles bool) {
		for range d / sweepInterval {
			dawdles = pool.dawdles(&holder) || dawdles
		}
		return dawdles
	}
	assert.False(t, dawdlesWithin(time.Minute), "nobody waits")
	pool.ask(new(debt), 1)
	for range 10 {
		assert.False(t, dawdlesWithin(loanPatience/2), "it is slow but steady")
		_, err := frames.Next(1 << 20)
		require.NoError(t, err)
	}
	assert.True(t, dawdlesWithin(2*loanPatience))
}

func TestAKeepaliveCostsASuspendedSequencerNoRoundOfTheSessions(t *testing.T) {
	s, gone, alive := startedSequencer(), newSource(1), newSource(2)
	s.suspended = true
	s.offer(gone, messagesOf(1), 0)
	gone.abandon() // a round would take it off the list

	s.offer(alive, run.Run{}, 0)
	assert.Nil(t, s.next(0))
	assert.Len(t, s.waiting, 1)

	s.offer(alive, run.Run{}, 7)
	assert.EqualValues(t, 7, nextBatch(t, s, 0).Runs[0].Received)
	assert.Empty(t, s.waiting)
}

func TestABusyConnectionsQueueShrinksWithItsCredit(t *testing.T) {
	l := newLeader(t)
	c := l.connect(outbox.New(1, run.Run{First: 1}), maxWindow)
	for window, kept := range map[uint64]bool{maxWindow: true, minWindow: false} {
		c.source.messages = run.Queue{}
		c.source.messages.Reserve(2 * maxWindow)
		l.leadership.window.Store(window)
		require.NoError(t, c.onIngress(wire.Ingress{Messages: messagesOf(1)}))
		assert.Equal(t, kept, c.source.messages.Fits(maxWindow))
	}
}
