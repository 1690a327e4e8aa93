package consensus

import (
	"cmp"
	"sync"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/core"
	"github.com/lockstep-rsm/lockstep/internal/confirm"
	"github.com/lockstep-rsm/lockstep/internal/disk"
)

// confirmer is the agent's control.Confirmer. It gives the core the agent's digests and the peers' reports, stores
// this member's votes, and releases output. Whichever goroutine brings an input does all that follows from it.
type confirmer struct {
	module *Module

	// mu is held while a ballot is written, which is before it is cast. It comes before Module.mu.
	mu sync.Mutex
	// note is nil once the module is closed.
	note    *disk.Note
	ballot  confirm.Report
	encoded []byte
}

func (c *confirmer) Loaded(position lockstep.Position, digest uint64) bool {
	return c.update(func(t *confirm.Tally) { t.Loaded(position, digest) })
}

func (c *confirmer) Recorded(r confirm.Record) bool {
	return c.update(func(t *confirm.Tally) { t.Recorded(r) })
}

func (c *confirmer) Applied(position lockstep.Position, digest uint64) bool {
	return c.update(func(t *confirm.Tally) { t.Applied(position, digest) })
}

func (c *confirmer) update(input func(*confirm.Tally)) bool {
	return c.apply(func(state *core.Core) core.Verdict { return state.Confirmation.Update(input) })
}

// apply reports whether the replica may go on. It may wait for the disk and for the module's loop, so that loop must
// not call it.
func (c *confirmer) apply(input func(*core.Core) core.Verdict) bool {
	var verdict core.Verdict
	c.module.locked(func(state *core.Core) { verdict = input(state) })
	if verdict.HasBallot {
		if err := c.vote(&verdict); err != nil {
			c.module.config.Stop(err)
		}
	}
	// In this order: whoever finds a position released may look for its events.
	if output := &c.module.config.Link.Output; verdict.Released > output.Released() {
		c.module.config.ReleaseEvents(verdict.Released)
		output.Release(verdict.Released)
	}
	c.module.sendReport()
	return !verdict.Diverged
}

// vote stores the votes that are due, and only then lets them count.
func (c *confirmer) vote(verdict *core.Verdict) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	due := false
	c.module.locked(func(state *core.Core) {
		due = state.Confirmation.Ballot(&c.ballot)
		*verdict = state.Confirmation.Verdict() // another goroutine may have cast them meanwhile
	})
	if !due || c.note == nil {
		return nil
	}
	c.encoded = c.ballot.Append(c.encoded[:0])
	if err := c.note.Write(c.encoded); err != nil {
		return err
	}
	c.module.locked(func(state *core.Core) {
		*verdict = state.Confirmation.Update(func(t *confirm.Tally) { t.Cast(&c.ballot) })
	})
	return nil
}

// close keeps what has been confirmed since the last vote too. No vote is cast after it.
func (c *confirmer) close() error {
	c.mu.Lock()
	c.module.locked(func(state *core.Core) { c.encoded = new(state.Confirmation.Report()).Append(c.encoded[:0]) })
	note := c.note
	c.note = nil
	c.mu.Unlock()
	return cmp.Or(note.Write(c.encoded), note.Close())
}
