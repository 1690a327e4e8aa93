package core

import (
	"slices"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

// Credit alone does not bound a leader's memory: one message may pass the grant, so every session could
// bring a maximal one at once. A frame that passes its credit by much is therefore read only against a
// loan from a pool that all connections share, which is repaid as its messages enter batches. Until it
// has the loan, a connection is not read, and TCP holds its client back.
const (
	// overdraftFrames is the size of the pool, in frames of the largest size.
	overdraftFrames = 64
	// FreeOverdraft needs no loan. As much of a frame must have arrived before it gets one, so that a
	// client which only trickles holds none.
	FreeOverdraft = 15 << 10
	// While others wait, a frame that has a loan must come at FreeOverdraft bytes in each loanPatience.
	loanPatience = time.Second
)

// overdraft is the pool.
//
// Invariant: lent is the sum of all debts, and the first of waiting does not fit.
type overdraft struct {
	out        *Output
	size, lent int
	waiting    []*source
}

// debt is one connection's part.
type debt struct {
	owed int
	// wanted is the loan that the reader waits for, if any.
	wanted int
	// keep is the buffer that the connection's queue may keep when all is repaid.
	keep int
	// reading is set until the frame has been read. Little of it has come for the time slow, which began when the
	// connection had brought slowFrom bytes.
	reading  bool
	slowFrom uint64
	slow     time.Duration
}

// Borrow asks for a loan for the next frame. The frame may be read after a LoanGranted, and Settle follows it.
func (c *Connection) Borrow(frameBytes int) error {
	if err := c.checkOwnsSession(); err != nil {
		return err
	}
	d := &c.source.debt
	d.keep, d.reading, d.slowFrom, d.slow = 2*c.leadership.window, true, c.arrived, 0
	c.leadership.sequencer.overdraft.ask(&c.source, frameBytes)
	return nil
}

// Settle repays the part of a loan that was not for messages, and so will never enter a batch.
func (c *Connection) Settle() {
	c.source.debt.reading = false
	c.leadership.sequencer.overdraft.repay(&c.source, c.source.debt.owed-c.source.messages.Size())
}

func poolSize(limits lockstep.Limits) int {
	return overdraftFrames * wire.FrameBytes(int(limits.MaxMessageBytes))
}

func (o *overdraft) resize(limits lockstep.Limits) {
	o.size = poolSize(limits)
	o.lend()
}

func (o *overdraft) ask(from *source, size int) {
	from.debt.wanted = size
	o.waiting = append(o.waiting, from)
	o.lend()
}

// lend lets a frame from before a lower limit, which may exceed the whole pool, have that to itself.
func (o *overdraft) lend() {
	for len(o.waiting) > 0 && (o.lent+o.waiting[0].debt.wanted <= o.size || o.lent == 0) {
		from := o.waiting[0]
		o.waiting = slices.Delete(o.waiting, 0, 1)
		o.lent += from.debt.wanted
		from.debt.owed += from.debt.wanted
		from.debt.wanted = 0
		o.out.notify(LoanGranted, from.connection)
	}
}

func (o *overdraft) repay(from *source, bytes int) {
	bytes = min(bytes, from.debt.owed)
	if bytes <= 0 {
		return
	}
	o.lent -= bytes
	from.debt.owed -= bytes
	if from.debt.owed == 0 {
		from.messages.ShrinkTo(from.debt.keep)
	}
	o.lend()
}

// cancel is for a connection that has ended.
func (o *overdraft) cancel(from *source) {
	if from.debt.wanted > 0 {
		o.waiting = slices.DeleteFunc(o.waiting, func(other *source) bool { return other == from })
		from.debt.wanted = 0
	}
	o.repay(from, from.debt.owed)
	o.lend()
}

// recalls reports whether a source's messages must be sequenced even if its outbox is full. Otherwise
// clients that do not receive could hold the whole pool, as could those whose acks are behind the frame
// for which they want another loan.
func (o *overdraft) recalls(from *source) bool { return from.debt.owed > 0 && len(o.waiting) > 0 }

// tooSlow is called once a sweep, with the bytes that a connection has brought so far. It reports whether the
// connection must give way to those that wait.
func (o *overdraft) tooSlow(d *debt, arrived uint64) bool {
	if !d.reading || d.wanted > 0 {
		return false
	}
	if len(o.waiting) == 0 || arrived-d.slowFrom >= FreeOverdraft {
		d.slowFrom, d.slow = arrived, 0
	}
	d.slow += SweepInterval
	return d.slow > loanPatience
}
