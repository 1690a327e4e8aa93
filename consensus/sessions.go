package consensus

import (
	"fmt"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/confirm"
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
	if c != nil && e.Refusal != schema.RefusalOtherIncarnation && e.Refusal != schema.RefusalEarlierIncarnation {
		if fork := m.findFork(c, box); fork != nil {
			c.refuse(wire.Refused(*fork))
			c = nil
		}
	}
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

// findFork holds what a client has been told against this history. The outbox is nil if it has no such session.
func (m *Module) findFork(c *connection, box *outbox.Outbox) *refusal {
	seen, digest, known := c.seen, uint64(0), false
	m.confirmer.read(func(t *confirm.Tally) { digest, known = t.Digest(seen.Position) })
	switch {
	case seen.Term == 0:
	case m.raft.IsOverruled(seen.Term, seen.Position):
		return forked(fmt.Sprintf("the entry at position %d is not the one of term %d", seen.Position, seen.Term))
	case known && digest != seen.Digest && !m.config.IgnoreDivergence:
		return forked(fmt.Sprintf("the output up to position %d is not what it was", seen.Position))
	}
	if box == nil || c.connect.Session == 0 {
		return nil
	}
	last := box.Lock().End.Number
	box.Unlock()
	if c.connect.FirstReply > last+1 {
		return forked(fmt.Sprintf("the client has had %d replies, and the session has had %d", c.connect.FirstReply-1, last))
	}
	return nil
}
