package consensus

import (
	"time"

	"github.com/lockstep-rsm/lockstep/internal/control"
)

// sweepInterval is how often timeouts are judged.
const sweepInterval = 50 * time.Millisecond

func (m *Module) loop() {
	sweeps := time.NewTicker(sweepInterval)
	defer sweeps.Stop()
	alarm := time.NewTimer(0)
	defer alarm.Stop()
	for {
		var event control.Event
		sweep := false
		select {
		case <-m.ctx.Done():
			m.mu.Lock()
			m.resign()
			m.mu.Unlock()
			return
		case event = <-m.link.Events:
		case <-m.link.Progressed:
		case <-m.view.changed:
		case <-alarm.C:
		case <-sweeps.C:
			sweep = true
			m.meters.swept()
		}
		if wait, ok := m.step(event, sweep); ok && wait < sweepInterval {
			alarm.Reset(wait)
		}
	}
}

// step handles one wake-up, and returns how long it is until the service's next timer.
//
// Timeouts count sweeps instead of reading a clock. A process that was frozen misses its sweeps, and
// so does not wake up to find that every session has expired.
func (m *Module) step(event control.Event, sweep bool) (time.Duration, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	state := m.view.get()
	m.followLeader(state)
	m.agent.progress = m.link.Progress()
	if event != nil {
		m.onEvent(event, state)
	}
	m.joinAgent(state)
	if m.diverged() {
		m.stopAfterDivergence(sweep)
	} else if sweep {
		m.watchAgent()
		m.watchConfirmation()
	}
	m.flushCommands()

	l := m.leadership
	if l == nil {
		return 0, false
	}
	if sweep {
		l.sequencer.applied(m.agent.progress)
		m.retryBatches(l)
		m.judgeSessions(l)
		m.checkImages(l)
		m.recordIfIdle(l)
		m.snapshotIfDue(l)
		l.sequencer.held = m.waitsForTaker(l) || m.lowOnSpace.Load()
	}
	m.propose(l)
	now, _ := m.time.now(0) // until it is known, the term has not started
	return l.sequencer.untilTick(now)
}
