package workload

import (
	"slices"
	"time"

	"github.com/lockstep-rsm/lockstep/bench/internal/torture/history"
)

// shortWait is far below any bound on a wait. One that is shorter is not recorded.
const shortWait = 250 * time.Millisecond

// Waited says that a client has waited for the cluster, until it had an answer or gave up.
type Waited struct {
	history.Span
	Crowd, Client, For string
	// Read is set if a suspension does not hold it up.
	Read bool `json:",omitzero"`
	// Stream and Event name what a subscriber has waited for. That may have been published only after From, or never.
	Stream string `json:",omitzero"`
	Event  uint64 `json:",omitzero"`
}

// await times a wait that begins now, unless it has a From.
func (c *Crowd) await(client string, w Waited) (done func()) {
	w.Crowd, w.Client = c.config.Name, client
	if w.From == 0 {
		w.From = history.Now()
	}
	c.waiting.Store(&w, nil)
	return func() {
		c.waiting.Delete(&w)
		w.To = history.Now()
		if time.Duration(w.To-w.From) >= shortWait {
			c.record(w)
		}
	}
}

// Outstanding returns a function that reports whether all the waits that are now under way have ended.
func (c *Crowd) Outstanding() (ended func() bool) {
	var waits []any
	for w := range c.waiting.Range {
		waits = append(waits, w)
	}
	return func() bool {
		return !slices.ContainsFunc(waits, func(w any) bool {
			_, found := c.waiting.Load(w)
			return found
		})
	}
}

// awaitWrite times something that goes through the log.
func (u *user) awaitWrite(what string) (done func()) { return u.await(u.name, Waited{For: what}) }
