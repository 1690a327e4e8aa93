package consensus

import (
	"sync"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/ids"
)

const (
	// probeInterval is how often a node asks what has been committed. probeRetry is how often it asks while
	// somebody waits for the answer, and how often it looks whether it can ask, which takes no traffic.
	probeInterval = 250 * time.Millisecond
	probeRetry    = 20 * time.Millisecond
	// appliedPoll is how often it looks at its service while somebody waits.
	appliedPoll = 2 * time.Millisecond
	// maxLag is the lag past which a node sends its subscribers and watchers elsewhere. It outlasts an
	// ordinary election, in which no member would serve them better.
	maxLag = 1500 * time.Millisecond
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
// of which the node has everything. It grows by itself, whatever keeps the probes from coming: a partition,
// even one way, a slow link, a service that is paused or hung, or output that no majority confirms.
//
// It is the node's one measure of lag, for its health, its locator, its subscribers and its watchers. They share
// the probes, so that a crowd costs the leader no more than one does.
type readiness struct {
	// within is the lag at which a node becomes ready.
	within time.Duration
	// wake has the prober look at demanded.
	wake chan struct{}

	mu sync.Mutex
	// whole is that last moment, or the node's start.
	whole                  time.Time
	caughtUp, everCaughtUp bool
	pending                []probe
	// proven is the last moment of which a majority has confirmed that, and demanded the last that anybody has
	// waited for. advanced, unless it is nil, is closed when proven moves.
	proven, demanded time.Time
	advanced         chan struct{}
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
func (r *readiness) judge(released ids.Position, now time.Time) (caughtUp bool, lag time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	was, gained := r.caughtUp, false
	for ; len(r.pending) > 0 && r.pending[0].position <= released; r.pending = r.pending[1:] {
		asked := r.pending[0].asked
		if !asked.Before(r.whole) {
			r.whole, gained = asked, true
		}
		if asked.After(r.proven) {
			if r.proven = asked; r.advanced != nil {
				close(r.advanced)
				r.advanced = nil
			}
		}
	}
	behind := now.Sub(r.whole)
	r.caughtUp = (gained && behind <= r.within) || (was && behind <= readySlack*r.within)
	r.everCaughtUp = r.everCaughtUp || r.caughtUp
	return r.caughtUp, max(behind-probeInterval, 0)
}

// demand reports whether the service has applied all that was committed before a time. If that is not yet
// proven it calls for a probe, and returns a channel that is closed when it may be.
func (r *readiness) demand(t time.Time) (proven bool, advanced <-chan struct{}) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.proven.Before(t) {
		return true, nil
	}
	if t.After(r.demanded) {
		r.demanded = t
		signal(r.wake)
	}
	if r.advanced == nil {
		r.advanced = make(chan struct{})
	}
	return false, r.advanced
}

func (r *readiness) awaited() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.proven.Before(r.demanded)
}

// lead needs no probe: a leader whose service has applied batch 0 has all that there is. That meets no demand,
// since it may have been deposed meanwhile.
func (r *readiness) lead(now time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.whole, r.caughtUp, r.everCaughtUp = now, true, true
}

func (r *readiness) hasCaughtUp() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.everCaughtUp
}

// probeLag asks the leader, by Raft's ReadIndex, whose answer a majority has confirmed. A probe that was sent to
// a leader which has just died is lost without a word, so none waits for the one before.
func (m *Module) probeLag() {
	pause := time.NewTimer(0)
	defer pause.Stop()
	for asked := (time.Time{}); ; {
		select {
		case <-m.ctx.Done():
			return
		case <-m.readiness.wake:
		case <-pause.C:
		}
		interval, urgent := probeInterval, !m.lagging() && m.readiness.awaited()
		if urgent {
			interval = probeRetry
		}
		if !m.ready() {
			asked = time.Time{}
			pause.Reset(probeRetry)
			continue
		}
		if time.Since(asked) >= interval {
			asked = time.Now()
			m.running.Go(m.sendProbe)
		}
		if urgent {
			pause.Reset(appliedPoll)
		} else {
			pause.Reset(interval - time.Since(asked))
		}
	}
}

func (m *Module) sendProbe() {
	asked := time.Now()
	if position, err := m.engine.ReadPosition(m.ctx, m.readiness.within); err == nil {
		m.readiness.add(probe{asked: asked, position: position})
		m.caughtUp()
	}
}

func (m *Module) caughtUp() (bool, time.Duration) {
	return m.readiness.judge(m.link.Output.Released(), time.Now())
}

// lagging reports whether subscribers and watchers would do better on another member.
func (m *Module) lagging() bool {
	_, lag := m.caughtUp()
	return lag > maxLag
}

// Live is false once the module stops, and while its loop is stuck. It does not wait for the module's lock. A hung
// service leaves a node live: a restart would most likely hang at the same entry.
func (m *Module) Live() bool {
	silent := time.Since(m.meters.started) - time.Duration(m.meters.sweptAfter.Load())
	return m.ctx.Err() == nil && silent < max(m.config.StallTimeout, catchUpTime)
}
