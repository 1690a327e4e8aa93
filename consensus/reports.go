package consensus

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/lockstep-rsm/lockstep/consensus/core"
)

// reportKeepalive is how often a report is repeated, in case a broken connection has lost it.
const reportKeepalive = 500 * time.Millisecond

// reporter gives Raft this member's latest confirm.Report, for the other members.
type reporter struct {
	// due is set under Module.mu.
	due atomic.Bool
	// repeatedAt is under Module.mu.
	repeatedAt time.Duration

	// mu keeps an older report from overtaking a newer. It comes before Module.mu.
	mu      sync.Mutex
	encoded []byte
}

// sendReport does so if the report has changed. Whoever may have changed it calls this, without the module's lock.
func (m *Module) sendReport() {
	r := &m.reporter
	if !r.due.Load() {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.due.Swap(false) {
		m.locked(func(c *core.Core) { r.encoded = new(c.Confirmation.Report()).Append(r.encoded[:0]) })
		m.config.Raft.Report(r.encoded)
	}
}

func (r *reporter) sweep(now time.Duration) {
	if now-r.repeatedAt >= reportKeepalive {
		r.repeatedAt = now
		r.due.Store(true)
	}
}
