package core

import (
	"cmp"
	"slices"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

const (
	defaultDisconnectTimeout = time.Second
	// defaultNamedTimeout leaves time to bring a gateway back by hand.
	defaultNamedTimeout = time.Hour
	// failoverGrace covers a client that waits out a frozen leader, tries a frozen follower, and pauses.
	failoverGrace = 2*wire.MissedKeepalives*wire.MaxKeepalive + time.Second
	// crowdPause without any client finding a new leader shows that those still away are not just queueing.
	crowdPause = time.Second
)

// Keepalive is how often a node speaks to a client that it has nothing to say to.
func Keepalive(sessionTimeout time.Duration) time.Duration {
	return min(sessionTimeout/(2*wire.MissedKeepalives), wire.MaxKeepalive)
}

// heartbeat has a client speak within half of its shorter timeout.
func (s *session) heartbeat(sessionTimeout time.Duration) time.Duration {
	t := s.timeouts(sessionTimeout)
	return min(t.Disconnect/4, t.Expiry/4, Keepalive(sessionTimeout))
}

func (s *session) timeouts(sessionTimeout time.Duration) batch.Timeouts {
	expiry := sessionTimeout
	if s.Named {
		expiry = max(expiry, defaultNamedTimeout)
	}
	return batch.Timeouts{Disconnect: cmp.Or(s.Timeouts.Disconnect, defaultDisconnectTimeout), Expiry: cmp.Or(s.Timeouts.Expiry, expiry)}
}

// judgeSessions runs once a sweep. Its verdicts take effect through the log.
func (l *leadership) judgeSessions() {
	l.sinceReturn += SweepInterval
	out := &l.node.out
	endsBefore, noticesBefore := len(l.sequencer.ends), len(out.Notices)
	for _, c := range l.connections {
		if s := l.sessions[c.connect.Session]; s != nil && c.session == nil {
			s.resuming = true
		}
		if l.sequencer.overdraft.tooSlow(&c.source.debt, c.arrived) {
			c.notify(Aborted)
		}
	}
	for _, s := range l.sessions {
		switch {
		case l.sequencer.suspended:
			s.silent, s.unacking = 0, 0
		case s.resuming || (s.connection != nil && s.connection.source.debt.wanted > 0):
			// A client can say nothing until its resume is answered, or while it is not read for want of a
			// loan, so those waits are not held against it.
			s.resuming = false
		default:
			l.judge(s)
		}
	}
	// The order of a map must not reach the log or the output, or a simulation could not be repeated.
	slices.SortFunc(l.sequencer.ends[endsBefore:], func(a, b batch.End) int { return cmp.Compare(a.Session, b.Session) })
	slices.SortFunc(out.Notices[noticesBefore:], func(a, b Notice) int { return byRequest(a.Connection, b.Connection) })
}

func (l *leadership) judge(s *session) {
	closed, timeouts := s.Outbox.Closed(), s.timeouts(l.node.config.SessionTimeout)
	if c := s.connection; c != nil && c.arrived != c.judged {
		c.judged, s.silent = c.arrived, 0
	}
	s.silent += SweepInterval
	s.unacking += SweepInterval
	if !closed && !s.isSlowConsumer(l.limits.OutboxSoftBytes) {
		s.unacking = 0
	}
	switch {
	case s.silent > timeouts.Expiry+s.grace, closed && s.unacking > timeouts.Expiry+s.grace:
		l.endSession(s, schema.EndingExpired)
	case s.unacking > timeouts.Expiry+s.grace:
		s.unacking = 0 // the client gets as long again to take what is left
		l.endSession(s, schema.EndingSlowConsumer)
	case s.grace > 0 && l.sinceReturn < crowdPause:
	case s.silent > timeouts.Disconnect+s.grace && !s.Disconnected && !closed:
		l.disconnect(s)
	}
}

// disconnect also ends the connection, whose runs are void from here on, so that a client which is
// still there resumes.
func (l *leadership) disconnect(s *session) {
	s.Disconnected = true
	l.sequencer.ends = append(l.sequencer.ends, batch.End{Session: s.Outbox.Session, Ending: schema.EndingDisconnected, Epoch: s.Epoch})
	if s.connection != nil {
		s.connection.notify(Aborted)
		s.connection = nil
	}
}

// isSlowConsumer reports whether the outbox is too full through the client's fault. It is not if the client
// has acked everything, and only the log is slow to say so.
func (s *session) isSlowConsumer(softBytes int64) bool {
	return s.Outbox.Size() > softBytes && s.received < s.Outbox.Released().End.Number
}
