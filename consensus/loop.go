package consensus

import (
	"time"

	"github.com/lockstep-rsm/lockstep/consensus/core"
	"github.com/lockstep-rsm/lockstep/internal/control"
)

// Run brings the core what comes from Raft, the agent and the clock, until the module's context ends.
func (m *Module) Run() {
	link := m.config.Link
	defer close(link.Closed)
	sweeps, alarm := time.NewTicker(core.SweepInterval), time.NewTimer(0)
	defer sweeps.Stop()
	defer alarm.Stop()
	for m.ctx.Err() == nil {
		var event control.Event
		sweep := false
		select {
		case <-m.ctx.Done():
		case event = <-link.Events:
		case <-link.Progressed:
		case <-m.config.View.changed:
		case <-alarm.C:
		case <-sweeps.C:
			sweep = true
		}
		if wait, due := m.wake(event, sweep); due && wait < core.SweepInterval {
			alarm.Reset(wait)
		}
		m.sendReport()
	}
	m.wake(nil, false) // the core ends its connections
}

// wake handles one wake-up of the loop, and returns how long it is until the service's next timer.
func (m *Module) wake(event control.Event, sweep bool) (time.Duration, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.stepLocked(func(c *core.Core) {
		if event != nil {
			c.Event(event)
		}
		if sweep {
			m.sweep(c)
		}
	})
	m.publishHealth()
	m.endWaits()
	return m.core.UntilTimer()
}

func (m *Module) sweep(c *core.Core) {
	observed := c.Observed()
	m.reporter.sweep(observed.Now)
	for state, conn := range m.connections {
		state.Arrived(conn.frames.Arrived())
	}
	c.Sweep(core.Sample{Work: m.Work(observed.Progress), HasPeers: m.config.Raft.HasPeers(), Disks: m.config.Disks()})
	m.movedAt.Store(int64(observed.Now - c.Health.LogWait()))
}

// Work is a number that changes whenever the agent gets anything done, even within an entry or an image.
func (m *Module) Work(p control.Progress) uint64 {
	work := uint64(p.Applied) + m.config.Link.Pulse.Load()
	if p.Imaging {
		work += m.config.ImageBytesWritten()
	}
	return work
}

// Live is false once the module stops, and while its loop or its log is stuck. It does not take the lock. A hung
// service leaves a node live: a restart would most likely hang at the same entry.
func (m *Module) Live() bool {
	silent := time.Since(m.begun) - time.Duration(m.movedAt.Load())
	return m.ctx.Err() == nil && silent < max(m.config.Core.StallTimeout, core.CatchUpTime)
}
