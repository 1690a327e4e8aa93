package consensus

import (
	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/control"
)

// The leader learns of the limits from its agent's events, in the order of the log. So a client is never told of a
// limit before its session's replicated state allows for it.

func (l *leadership) limits() *batch.Limits { return l.inForce.Load() }

func (m *Module) takeLimits(l *leadership, e control.LeadershipStarted) {
	if e.Unfit != nil {
		m.logger.Warn("the limits in this node's config were not taken, and those from before stay", "reason", e.Unfit)
	}
	l.setLimits(e.Limits)
}

// setLimits also wakes every writer, to tell its client and to look again at the credit.
func (l *leadership) setLimits(limits batch.Limits) {
	if old := l.limits(); old != nil && *old == limits {
		return
	}
	for _, c := range l.connections {
		if c.session != nil {
			c.allow(limits.MaxMessageBytes)
		}
	}
	l.inForce.Store(&limits)
	l.sequencer.limits = limits
	l.sequencer.overdraft.resize(limits)
	for _, c := range l.connections {
		signal(c.wake)
	}
}

// allow never lowers a connection's limit: a client cannot take back a message that Send has accepted.
func (c *connection) allow(messageBytes int64) {
	c.maxMessage.Store(max(c.maxMessage.Load(), messageBytes))
}

// sessionRoom is how many sessions may need a connection. Those from before a lower limit stay, and must be able to resume.
func (m *Module) sessionRoom() int64 {
	state, _ := m.link.Config()
	limit := state.Limits.MaxSessions
	if limit == 0 {
		limit = m.config.Limits.MaxSessions
	}
	return max(limit, int64(m.link.Progress().Sessions))
}

// ackBytes is how much a client may receive before it owes an ack.
func ackBytes(limits *batch.Limits) int { return int(limits.OutboxSoftBytes / 4) }
