package consensus

import (
	"time"

	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/ids"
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
	control.Session
	// connection is nil while the client is away.
	connection *connection
	received   uint64
	// silent is the time since the client was heard; unacking, since it acked while it had to.
	silent, unacking time.Duration
	// grace is added to the timeouts until the client has found this leader.
	grace time.Duration
	// resuming is set, during a sweep, if a connection waits for the service to apply its resume.
	resuming bool
	// ending is the most final that has been sequenced in this epoch.
	ending schema.Ending
}

// session takes the agent's word on a session, and adds it if it is new.
func (l *leadership) session(state control.Session) *session {
	s := l.sessions[state.Outbox.Session]
	if s == nil {
		s = new(session)
		l.sessions[state.Outbox.Session] = s
		l.shareWindow()
	}
	if s.grace > 0 {
		l.sinceReturn = 0
	}
	s.Session, s.ending, s.grace = state, schema.EndingNone, 0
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
		l.sequencer.ends = append(l.sequencer.ends, batch.End{Session: s.Outbox.Session, Ending: ending, Epoch: s.Epoch})
	}
}

func (s *session) heard(received uint64) {
	s.silent = 0
	if received > s.received {
		s.received, s.unacking = received, 0
	}
}

func (m *Module) onSessionConnected(l *leadership, e control.SessionConnected) {
	c, box := l.connections[e.Request], e.Session.Outbox
	if box == nil {
		if c != nil {
			c.refuse(wire.Refused{Code: e.Refusal, Text: refusalText(e.Refusal, *l.limits())})
		}
		return
	}
	s := l.session(e.Session)
	if s.connection != nil {
		s.connection.abort()
	}
	if s.connection = c; c == nil {
		return
	}
	// Runs from earlier connections are void from this entry on, so Applied stands still until c sends.
	applied := box.Lock().Applied
	box.Unlock()
	s.heard(c.connect.Received)
	c.session = s
	c.allow(max(s.MaxMessageBytes, l.limits().MaxMessageBytes))
	c.source.outbox, c.source.epoch, c.source.messages = box, s.Epoch, run.NewQueue(applied)
	c.source.received, c.source.logged = c.connect.Received, c.connect.Received
	c.answer(answer{connected: &wire.Connected{
		Cluster: ids.Cluster{Name: m.cluster.Name, Incarnation: e.Incarnation}, Session: box.Session, Applied: applied,
		MaxMessageBytes: int(l.limits().MaxMessageBytes), AckBytes: ackBytes(l.limits()),
		Keepalive: m.keepalive(), Heartbeat: m.heartbeat(s), Addresses: m.roster.ClientAddresses(),
	}})
}
