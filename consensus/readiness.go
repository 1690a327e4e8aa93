package consensus

import (
	"sync"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/ids"
)

const (
	// probeInterval is how often a node asks what has been committed. probeRetry is how often it looks
	// whether it can ask, which takes no traffic.
	probeInterval = 250 * time.Millisecond
	probeRetry    = 20 * time.Millisecond
	// readySlack is how many times further behind a node must be to lose its readiness than to gain it.
	readySlack = 5
	// maxProbes bounds those whose positions the service has yet to reach.
	maxProbes = 1024
)

// probe says that all which was committed, anywhere, when it was asked is at or before a position.
type probe struct {
	asked    time.Time
	position ids.Position
}

// readiness judges whether a node is caught up. Positions cannot tell: a busy node is always some entries
// behind, and one that is cut off has applied all that it knows of. So lag is a time, since the last moment
// of which the node has everything. It grows by itself, whatever keeps the probes from coming.
type readiness struct {
	// within is the lag at which a node becomes ready.
	within time.Duration

	mu sync.Mutex
	// whole is that last moment, or the node's start.
	whole    time.Time
	caughtUp bool
	pending  []probe
}

func (r *readiness) add(p probe) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.pending) == maxProbes {
		r.pending = r.pending[:maxProbes-1]
	}
	r.pending = append(r.pending, p)
}

// judge leaves the pause between two probes out of the lag that it returns.
func (r *readiness) judge(applied ids.Position, now time.Time) (caughtUp bool, lag time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	was, gained := r.caughtUp, false
	for ; len(r.pending) > 0 && r.pending[0].position <= applied; r.pending = r.pending[1:] {
		if asked := r.pending[0].asked; !asked.Before(r.whole) {
			r.whole, gained = asked, true
		}
	}
	behind := now.Sub(r.whole)
	r.caughtUp = (gained && behind <= r.within) || (was && behind <= readySlack*r.within)
	return r.caughtUp, max(behind-probeInterval, 0)
}

// probeLag asks the leader, by Raft's ReadIndex, whose answer a majority has confirmed.
func (m *Module) probeLag() {
	pause := time.NewTimer(0)
	defer pause.Stop()
	for {
		select {
		case <-m.ctx.Done():
			return
		case <-pause.C:
		}
		if m.ready() {
			pause.Reset(probeInterval)
			asked := time.Now()
			if position, err := m.engine.ReadPosition(m.ctx, m.readiness.within); err == nil {
				m.readiness.add(probe{asked: asked, position: position})
			}
		} else {
			pause.Reset(probeRetry)
		}
		m.caughtUp()
	}
}

func (m *Module) caughtUp() (bool, time.Duration) {
	return m.readiness.judge(m.link.Progress().Applied, time.Now())
}

// onLeading needs no probe: a leader whose service has applied batch 0 has all that there is.
func (m *Module) onLeading() {
	m.readiness.add(probe{asked: time.Now()})
	m.caughtUp()
}

// Live is false once the module stops, and while its loop is stuck. It does not wait for the module's lock. A hung
// service leaves a node live: a restart would most likely hang at the same entry.
func (m *Module) Live() bool {
	silent := time.Since(m.meters.started) - time.Duration(m.meters.sweptAfter.Load())
	return m.ctx.Err() == nil && silent < max(m.config.StallTimeout, catchUpTime)
}
