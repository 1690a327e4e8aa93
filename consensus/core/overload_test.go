package core

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/internal/outbox"
	"github.com/lockstep-rsm/lockstep/internal/run"
	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

// pastCredit is a frame that needs a loan on a connection with little credit.
var pastCredit = wire.Ingress{Messages: messagesOf(1000)}

func (l *leader) borrow(c *Connection) {
	require.NoError(l.t, c.Borrow(len(pastCredit.Messages.Bytes)+100))
	l.step(nil)
}

func (l *leader) sendOnLoan(c *Connection) {
	l.borrow(c)
	require.Contains(l.t, l.notices[c], LoanGranted)
	require.NoError(l.t, c.Ingress(pastCredit))
	l.step(nil)
	c.Settle()
}

// withOneLoan has a pool that a connection with a full outbox has used up.
func withOneLoan(t *testing.T) (l *leader, debtor *Connection, pool *overdraft) {
	l = newLeader(t)
	box := outbox.New(1, run.Run{First: 1})
	box.Append(0, make([]byte, 2*testLimits.OutboxSoftBytes))
	box.Release(box.Publish(outbox.Update{}))
	debtor, pool = l.connect(box), &l.node.leadership.sequencer.overdraft
	l.sendOnLoan(debtor)
	require.Equal(t, len(pastCredit.Messages.Bytes), pool.lent)
	require.Empty(t, l.proposed, "its messages wait for its acks")
	pool.size = pool.lent * 3 / 2
	return l, debtor, pool
}

func TestAClientThatDoesNotReceiveCannotKeepTheOverdraftFromOthers(t *testing.T) {
	l, debtor, pool := withOneLoan(t)
	other := l.connect(outbox.New(2, run.Run{First: 1}))
	l.sendOnLoan(other)
	assert.Len(t, l.proposed, 2)
	assert.Zero(t, pool.lent)
	assert.Zero(t, debtor.source.messages.Size()+other.source.messages.Size())
}

func TestAClientThatWaitsForALoanIsNotSilentAndMayLeave(t *testing.T) {
	l, debtor, pool := withOneLoan(t)
	l.node.leadership.sequencer.started = false // nothing is sequenced
	other := l.connect(outbox.New(2, run.Run{First: 1}))
	l.borrow(other)
	l.pass(time.Minute)
	assert.Equal(t, schema.EndingExpired, debtor.session.ending)
	assert.Equal(t, schema.EndingNone, other.session.ending)
	assert.Equal(t, []NoticeKind{Accepted}, l.notices[other])

	other.Drop()
	debtor.Drop()
	assert.Zero(t, pool.lent)
	assert.Empty(t, pool.waiting)
}

func TestALoanIsTakenBackOnlyFromAFrameThatIsTooSlowWhileOthersWait(t *testing.T) {
	pool, holder, arrived := overdraft{size: 1, out: new(Output)}, source{debt: debt{reading: true}}, uint64(0)
	pool.ask(&holder, 1)
	tooSlowWithin := func(d time.Duration) (tooSlow bool) {
		for range d / SweepInterval {
			tooSlow = pool.tooSlow(&holder.debt, arrived) || tooSlow
		}
		return tooSlow
	}
	assert.False(t, tooSlowWithin(time.Minute), "nobody waits")
	pool.ask(new(source), 1)
	for range 10 {
		assert.False(t, tooSlowWithin(loanPatience/2), "it is slow but steady")
		arrived += 2 * FreeOverdraft
	}
	assert.True(t, tooSlowWithin(2*loanPatience))
}

func TestAKeepaliveCostsASuspendedSequencerNoRoundOfTheSessions(t *testing.T) {
	s, gone, alive := startedSequencer(), newSource(1), newSource(2)
	s.suspended = true
	s.offer(gone, messagesOf(1), 0)
	gone.abandon() // a round would take it off the list

	s.offer(alive, run.Run{}, 0)
	assert.Nil(t, s.next(0))
	assert.Equal(t, 1, s.scheduler.waiting())

	s.offer(alive, run.Run{}, 7)
	assert.EqualValues(t, 7, nextBatch(t, s, 0).Runs[0].Received)
	assert.Zero(t, s.scheduler.waiting())
}

func TestABusyConnectionsQueueShrinksWithItsCredit(t *testing.T) {
	l := newLeader(t)
	c := l.connect(outbox.New(1, run.Run{First: 1}))
	for window, kept := range map[int]bool{maxWindow: true, minWindow: false} {
		c.source.messages = run.Queue{}
		c.source.messages.Reserve(2 * maxWindow)
		l.node.leadership.window = window
		require.NoError(t, c.Ingress(wire.Ingress{Messages: messagesOf(1)}))
		assert.Equal(t, kept, c.source.messages.Fits(maxWindow))
	}
}
