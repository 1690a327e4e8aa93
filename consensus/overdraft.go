package consensus

import (
	"math"
	"net"
	"slices"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

// Credit alone does not bound a leader's memory: one message may pass the grant, so every session could
// bring a maximal one at once. A frame that passes its credit by much is therefore read only against a
// loan from a pool that all connections share, which is repaid as its messages enter batches. Until it
// has the loan, a connection is not read, and TCP holds its client back.
const (
	// overdraftFrames is the size of the pool, in frames of the largest size.
	overdraftFrames = 64
	// freeOverdraft needs no loan. As much of a frame must have arrived before it gets one, so that a
	// client which only trickles holds none.
	freeOverdraft = 15 << 10
	// While others wait, a frame that has a loan must come at freeOverdraft bytes in each loanPatience.
	loanPatience = time.Second
)

// overdraft is the pool. Module.mu guards it, and each debt.
//
// Invariant: lent is the sum of all debts, and the first of waiting does not fit.
type overdraft struct {
	size, lent int
	waiting    []*debt
}

// debt is one connection's part.
type debt struct {
	owed int
	// wanted is the loan that the reader waits for, if any, on granted.
	wanted  int
	granted chan struct{}
	// keep is the buffer that the connection's queue may keep when all is repaid.
	keep int
	// frames is set until the frame has been read. It has brought little for the time slow, since mark.
	frames *wire.Reader
	mark   uint64
	slow   time.Duration
}

func newOverdraft(limits batch.Limits) overdraft {
	return overdraft{size: overdraftFrames * wire.FrameBytes(int(limits.MaxMessageBytes))}
}

func (o *overdraft) resize(limits batch.Limits) {
	o.size = newOverdraft(limits).size
	o.lend()
}

// unread reports whether the session's silence is the leader's doing.
func (s *session) unread() bool { return s.connection != nil && s.connection.source.debt.wanted > 0 }

func (o *overdraft) ask(d *debt, size int) {
	d.wanted, d.granted = size, make(chan struct{})
	o.waiting = append(o.waiting, d)
	o.lend()
}

// lend lets a frame from before a lower limit, which may exceed the whole pool, have that to itself.
func (o *overdraft) lend() {
	for len(o.waiting) > 0 && (o.lent+o.waiting[0].wanted <= o.size || o.lent == 0) {
		d := o.waiting[0]
		o.waiting = slices.Delete(o.waiting, 0, 1)
		o.lent, d.owed, d.wanted = o.lent+d.wanted, d.owed+d.wanted, 0
		close(d.granted)
	}
}

func (o *overdraft) repay(from *source, bytes int) {
	if bytes = min(bytes, from.debt.owed); bytes <= 0 {
		return
	}
	if o.lent, from.debt.owed = o.lent-bytes, from.debt.owed-bytes; from.debt.owed == 0 {
		from.messages.ShrinkTo(from.debt.keep)
	}
	o.lend()
}

// cancel is for a connection that has ended.
func (o *overdraft) cancel(from *source) {
	if from.debt.wanted > 0 {
		o.waiting = slices.DeleteFunc(o.waiting, func(d *debt) bool { return d == &from.debt })
		from.debt.wanted = 0
	}
	o.repay(from, from.debt.owed)
	o.lend()
}

// recalls reports whether a source's messages must be sequenced even if its outbox is full. Otherwise
// clients that do not receive could hold the whole pool, as could those whose acks are behind the frame
// for which they want another loan.
func (o *overdraft) recalls(from *source) bool { return from.debt.owed > 0 && len(o.waiting) > 0 }

// dawdles is called once a sweep, and reports whether the connection must give way to those that wait.
func (o *overdraft) dawdles(d *debt) bool {
	if d.frames == nil || d.wanted > 0 {
		return false
	}
	if arrived := d.frames.Arrived(); len(o.waiting) == 0 || arrived-d.mark >= freeOverdraft {
		d.mark, d.slow = arrived, 0
	}
	d.slow += sweepInterval
	return d.slow > loanPatience
}

// readWithinPool is readFrame, with a loan if the frame needs one. The wait ends if gone is closed.
func (m *Module) readWithinPool(c *connection, frames *wire.Reader, gone <-chan struct{}) error {
	// The limit may be raised during the wait for a frame, so it is looked up after that.
	if _, err := frames.Await(math.MaxInt, 0); err != nil {
		return err
	}
	limit, l := wire.FrameBytes(int(c.maxMessage.Load())), c.leadership
	size, err := frames.Await(limit, 0)
	if err != nil {
		return err
	}
	if c.arrived+uint64(size) <= max(c.granted.Load(), c.arrived)+freeOverdraft {
		return m.readFrame(c, frames)
	}
	if _, err := frames.Await(limit, freeOverdraft); err != nil {
		return err
	}
	pool, d := &l.sequencer.overdraft, &c.source.debt
	m.mu.Lock()
	d.keep, d.frames, d.mark, d.slow = 2*int(l.window.Load()), frames, frames.Arrived(), 0
	if pool.ask(d, size); d.wanted > 0 && l == m.leadership {
		m.propose(l)
	}
	m.mu.Unlock()
	select {
	case <-d.granted:
	case <-gone:
		return net.ErrClosed
	case <-l.ended:
		return net.ErrClosed
	}
	err = m.readFrame(c, frames)
	// What of the frame was not messages will never enter a batch.
	m.mu.Lock()
	d.frames = nil
	pool.repay(&c.source, d.owed-c.source.messages.Size())
	m.mu.Unlock()
	return err
}
