package consensus

import (
	"cmp"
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

func (m *Module) keepalive() time.Duration {
	return min(m.config.SessionTimeout/(2*wire.MissedKeepalives), wire.MaxKeepalive)
}

// heartbeat has a client speak within half of its shorter timeout.
func (m *Module) heartbeat(s *session) time.Duration {
	t := m.timeouts(s)
	return min(t.Disconnect/4, t.Expiry/4, m.keepalive())
}

func (m *Module) timeouts(s *session) batch.Timeouts {
	expiry := m.config.SessionTimeout
	if s.Named {
		expiry = max(expiry, defaultNamedTimeout)
	}
	return batch.Timeouts{Disconnect: cmp.Or(s.Timeouts.Disconnect, defaultDisconnectTimeout), Expiry: cmp.Or(s.Timeouts.Expiry, expiry)}
}

// judgeSessions runs once a sweep. Its verdicts take effect through the log.
func (m *Module) judgeSessions(l *leadership) {
	l.sinceReturn += sweepInterval
	for _, c := range l.connections {
		if s := l.sessions[c.connect.Session]; s != nil && c.session == nil {
			s.resuming = true
		}
		if l.sequencer.overdraft.dawdles(&c.source.debt) {
			c.abort()
		}
	}
	for _, s := range l.sessions {
		switch {
		case l.sequencer.suspended:
			s.silent, s.unacking = 0, 0
		case s.resuming || s.unread():
			// A client can say nothing until its resume is answered, or while it is not read for want of an
			// overdraft, so those waits are not held against it.
			s.resuming = false
		default:
			m.judge(l, s)
		}
	}
}

func (m *Module) judge(l *leadership, s *session) {
	closed, timeouts := s.Outbox.Closed(), m.timeouts(s)
	// A large frame on a slow line may take longer than the timeout.
	if s.connection != nil && s.connection.heard() {
		s.silent = 0
	}
	s.silent += sweepInterval
	if s.unacking += sweepInterval; !closed && !s.behind(l.limits().OutboxSoftBytes) {
		s.unacking = 0
	}
	switch {
	case s.silent > timeouts.Expiry+s.grace, closed && s.unacking > timeouts.Expiry+s.grace:
		l.end(s, schema.EndingExpired)
	case s.unacking > timeouts.Expiry+s.grace:
		s.unacking = 0 // the client gets as long again to take what is left
		l.end(s, schema.EndingSlowConsumer)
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
		s.connection.abort()
		s.connection = nil
	}
}

// behind reports whether the outbox is too full through the client's fault. It is not if the client
// has acked everything, and only the log is slow to say so.
func (s *session) behind(softBytes int64) bool {
	if s.Outbox.Size() <= softBytes {
		return false
	}
	view := s.Outbox.Lock()
	defer s.Outbox.Unlock()
	return s.received < view.End.Number
}
