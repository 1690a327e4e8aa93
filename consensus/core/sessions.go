package core

import (
	"fmt"
	"time"

	"github.com/lockstep-rsm/lockstep"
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
	maxWindow    = 2 << 20
)

// session is what the leader knows of a session beyond the replicated state. Its timeouts go on from
// what earlier leaders have logged.
type session struct {
	control.Session
	// connection is nil while the client is away.
	connection *Connection
	received   uint64
	// silent is the time since the client was heard; unacking, for how long it has been there and owed an ack.
	silent, unacking time.Duration
	// logged is the latest that has been queued for the log of those two.
	logged batch.Silence
	// grace is added to the timeouts from an outage or a change of leader until the client is heard again.
	grace time.Duration
	// resuming is set, during a sweep, if a connection waits for the service to apply its resume.
	resuming bool
	// ending is the most final that has been sequenced in this epoch.
	ending schema.Ending

	throttle *throttle
	traffic  traffic
	// ackedAt is when this leader last had an ack of more replies, or 0.
	ackedAt time.Duration
}

// session takes the agent's word on a session, and adds it if it is new.
func (l *leadership) session(state control.Session) *session {
	s := l.sessions[state.Outbox.Session]
	if s == nil {
		s = &session{throttle: l.throttles.join(state.Principal)}
		l.sessions[state.Outbox.Session] = s
		l.shareWindow()
	}
	if s.grace > 0 && s.silent >= crowdSilence && !s.Disconnected {
		l.crowdWait = crowdPause
	}
	s.Session, s.ending, s.grace, s.logged = state, schema.EndingNone, 0, state.Silence
	s.silent, s.received = state.Silence.Silent, max(s.received, state.Acked)
	// An ack or a takeover has cleared the replicas' count. Otherwise it lags the leader's, which a resume must not set back.
	if state.Silence.Unacking == 0 {
		s.unacking = 0
	}
	s.unacking = max(s.unacking, state.Silence.Unacking)
	return s
}

func (l *leadership) removeSession(id lockstep.SessionID) {
	s := l.sessions[id]
	if s == nil {
		return
	}
	if s.connection != nil {
		s.connection.notify(Finished)
	}
	s.throttle.sessions--
	delete(l.sessions, id)
	l.shareWindow()
}

func (l *leadership) shareWindow() {
	l.window = min(max(windowBudget/max(len(l.sessions), 1), minWindow), maxWindow)
	l.node.out.Window = uint64(l.window)
}

// endSession sequences each ending once at most, however often a client asks.
func (l *leadership) endSession(s *session, ending schema.Ending) {
	if ending > s.ending {
		s.ending = ending
		l.sequencer.ends = append(l.sequencer.ends, batch.End{Session: s.Outbox.Session, Ending: ending, Epoch: s.Epoch})
	}
}

func (s *session) heard(received uint64, now time.Duration) {
	s.silent = 0
	if received > s.received {
		s.received, s.unacking, s.ackedAt = received, 0, now
	}
}

// onSessionConnected answers a connect that the agent has applied. Its connection may be gone by now.
func (l *leadership) onSessionConnected(e control.SessionConnected) {
	c, box := l.connections[e.Request], e.Session.Outbox
	if c != nil {
		if refusal := l.judgeConnect(c, e); refusal != nil {
			c.refuse(refusal)
			c = nil
		}
	}
	if box == nil {
		return
	}
	s := l.session(e.Session)
	if e.Takeover != nil {
		l.logTakeover(s, e.Takeover)
	}
	if s.connection != nil {
		s.connection.notify(Aborted)
	}
	s.connection = c
	if c == nil {
		return
	}
	// Runs from earlier connections are void from this entry on, so Applied stands still until c sends.
	applied := box.Released().Applied
	s.heard(c.connect.Received, l.node.Now)
	l.stopWaiting(c)
	c.session, c.MaxMessageBytes = s, s.MaxMessageBytes
	c.setLimits(l.limits)
	c.source.outbox, c.source.epoch, c.source.messages = box, s.Epoch, run.NewQueue(applied)
	c.source.throttle, c.source.traffic = s.throttle, &s.traffic
	c.source.received, c.source.logged = c.connect.Received, c.connect.Received
	config := &l.node.config
	c.Greeting = &wire.Connected{
		Cluster: ids.Cluster{Name: config.Cluster.Name, Incarnation: e.Incarnation}, Session: box.Session, Applied: applied,
		MaxMessageBytes: int(l.limits.MaxMessageBytes), AckBytes: AckBytes(l.limits),
		Keepalive: Keepalive(config.SessionTimeout), Heartbeat: s.heartbeat(config.SessionTimeout),
	}
	c.notify(Accepted)
}

// logTakeover warns if the previous holder still has its connection, since that is no gateway which has restarted.
func (l *leadership) logTakeover(s *session, t *lockstep.Takeover) {
	attrs := []any{"session", s.Outbox.Session, "name", s.Name, "principal", s.Principal, "from", t.From, "to", t.To}
	if s.connection != nil {
		l.node.warn("a named session was taken over from a client that was still connected", attrs...)
	} else {
		l.node.info("a named session was taken over", attrs...)
	}
}

// judgeConnect returns nil if the connection is to have its session.
func (l *leadership) judgeConnect(c *Connection, e control.SessionConnected) *Refusal {
	if e.Refusal != schema.RefusalOtherIncarnation && e.Refusal != schema.RefusalEarlierIncarnation {
		if fork := l.findFork(c, e.Session.Outbox); fork != nil {
			return fork
		}
	}
	if e.Session.Outbox == nil {
		return refusalOfConnect(e, c.connect.Principal, l.limits)
	}
	return nil
}

// findFork holds what a client has been told against this history. The outbox is nil if it has no such session.
func (l *leadership) findFork(c *Connection, box *outbox.Outbox) *Refusal {
	config, seen := &l.node.config, c.seen
	digest, known := l.tally.Digest(seen.Position)
	switch {
	case seen.Term == 0:
	case config.Storage.IsOverruled(seen.Term, seen.Position):
		return Forked(fmt.Sprintf("the entry at position %d is not the one of term %d", seen.Position, seen.Term))
	case known && digest != seen.Digest && !config.Tally.Ignore:
		return Forked(fmt.Sprintf("the output up to position %d is not what it was", seen.Position))
	}
	if box == nil || c.connect.Session == 0 {
		return nil
	}
	if last := box.Released().End.Number; c.connect.FirstReply > last+1 {
		return Forked(fmt.Sprintf("the client has had %d replies, and the session has had %d", c.connect.FirstReply-1, last))
	}
	return nil
}
