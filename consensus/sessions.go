package consensus

import (
	"maps"
	"slices"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/outbox"
	"github.com/lockstep-rsm/lockstep/internal/run"
	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

// Ingress credit: the budget is shared equally between the sessions, within these bounds.
const (
	windowBudget = 32 << 20
	minWindow    = 16 << 10
	maxWindow    = 1 << 20
)

// session is what the leader knows of a session beyond the replicated state. Its timeouts start
// afresh with each term.
type session struct {
	outbox *outbox.Outbox
	// connection is nil while the client is away.
	connection *connection
	received   uint64
	// silent is the time since the client was heard; unacking, since it acked while it had to.
	silent, unacking time.Duration
	// resuming is set, during a sweep, if a connection waits for the service to apply its resume.
	resuming bool
	// ending is the most final that has been sequenced.
	ending schema.Ending
}

// session returns the session of an outbox, and adds it if it is new.
func (l *leadership) session(box *outbox.Outbox) *session {
	s := l.sessions[box.Session]
	if s == nil {
		s = &session{outbox: box}
		l.sessions[box.Session] = s
		l.shareWindow()
	}
	return s
}

func (l *leadership) removeSession(id ids.Session) {
	if s := l.sessions[id]; s != nil && s.connection != nil {
		s.connection.finish()
	}
	delete(l.sessions, id)
	l.shareWindow()
}

func (l *leadership) shareWindow() {
	l.window.Store(uint64(min(max(windowBudget/max(len(l.sessions), 1), minWindow), maxWindow)))
}

// end sequences each ending once at most, however often a client asks.
func (l *leadership) end(s *session, ending schema.Ending) {
	if ending > s.ending {
		s.ending = ending
		l.sequencer.ends = append(l.sequencer.ends, batch.End{Session: s.outbox.Session, Ending: ending})
	}
}

func (s *session) heard(received uint64) {
	s.silent = 0
	if received > s.received {
		s.received, s.unacking = received, 0
	}
}

func (m *Module) keepalive() time.Duration {
	return min(m.config.SessionTimeout/(2*wire.MissedKeepalives), wire.MaxKeepalive)
}

func (m *Module) onSessionConnected(l *leadership, e control.SessionConnected) {
	c := l.connections[e.Request]
	if e.Outbox == nil {
		if c != nil {
			c.refuse(wire.Refused{Code: e.Refusal, Text: refusalText(e.Refusal, m.config.Limits)})
		}
		return
	}
	s := l.session(e.Outbox)
	if s.connection != nil {
		s.connection.abort()
	}
	if s.connection = c; c == nil {
		return
	}
	// Runs from earlier connections are void from this entry on, so Applied stands still until c sends.
	applied := e.Outbox.Lock().Applied
	e.Outbox.Unlock()
	s.heard(c.connect.Received)
	c.session = s
	c.source.outbox, c.source.connection, c.source.messages = e.Outbox, c.connect.Connection, run.NewQueue(applied)
	c.source.received, c.source.logged = c.connect.Received, c.connect.Received
	c.answer(answer{connected: &wire.Connected{
		Cluster: m.cluster, Session: e.Outbox.Session, Applied: applied,
		MaxMessageBytes: int(m.config.Limits.MaxMessageBytes), AckBytes: int(m.config.Limits.OutboxSoftBytes / 4),
		Keepalive: m.keepalive(), Addresses: slices.Sorted(maps.Values(m.config.Addresses)),
	}})
}

// judgeSessions runs once a sweep. Its verdicts take effect through the log.
func (m *Module) judgeSessions(l *leadership) {
	for _, c := range l.connections {
		if s := l.sessions[c.connect.Session]; s != nil && c.session == nil {
			s.resuming = true
		}
	}
	for _, s := range l.sessions {
		if l.sequencer.suspended {
			s.silent, s.unacking = 0, 0
			continue
		}
		// A client can say nothing until its resume is answered, or while it is not read for want of an
		// overdraft, so those waits are not held against it.
		if s.resuming || s.unread() {
			s.resuming = false
			continue
		}
		closed := s.outbox.Closed()
		s.silent += sweepInterval
		if s.unacking += sweepInterval; !closed && !s.behind(m.config.Limits.OutboxSoftBytes) {
			s.unacking = 0
		}
		switch timeout := m.config.SessionTimeout; {
		case s.silent > timeout, closed && s.unacking > timeout:
			l.end(s, schema.EndingExpired)
		case s.unacking > timeout:
			s.unacking = 0 // the client gets as long again to take what is left
			l.end(s, schema.EndingSlowConsumer)
		}
	}
}

// behind reports whether the outbox is too full through the client's fault. It is not if the client
// has acked everything, and only the log is slow to say so.
func (s *session) behind(softBytes int64) bool {
	if s.outbox.Size() <= softBytes {
		return false
	}
	view := s.outbox.Lock()
	defer s.outbox.Unlock()
	return s.received < view.Replies.Last()
}
