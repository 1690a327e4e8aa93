package service

import (
	"cmp"

	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/outbox"
	"github.com/lockstep-rsm/lockstep/internal/run"
	"github.com/lockstep-rsm/lockstep/internal/schema"
)

func (a *ClusteredServiceAgent) onConnect(c *batch.Connect) {
	s, refusal := a.replica.connect(c)
	if s == nil {
		a.replica.refusedOrRemoved += digest(tagRefuse).with(c.Request, uint64(refusal))
	}
	if !a.leading {
		return
	}
	answer := control.SessionConnected{Term: a.replica.fence.Term, Request: c.Request, Refusal: refusal, Incarnation: a.replica.history.Incarnation}
	if s != nil {
		answer.Session = s.state()
	}
	a.proxy.queue(answer)
}

// connect opens, resumes or takes over a session. It looks the session up by its token first: the token proves the
// client's right to resume, and makes a repeated open find the session that the first one made.
func (r *replica) connect(c *batch.Connect) (*ClientSession, schema.Refusal) {
	s, sameName := r.sessions.byToken[c.TokenHash], r.sessions.byName[sessionName{c.Principal, c.Name}]
	if refusal := checkIncarnation(r.history.Incarnation, c, cmp.Or(s, sameName)); refusal != schema.RefusalNone {
		return nil, refusal
	}
	switch {
	case s != nil && (s.name.principal != c.Principal || (c.Session != 0 && c.Session != s.ID())):
		return nil, schema.RefusalUnknownSession
	case s != nil && c.Connection <= s.connection:
		return nil, schema.RefusalStaleConnection
	case s != nil:
		s.ack(c.Received)
		return r.resume(s, c), schema.RefusalNone
	case sameName != nil && c.Session == sameName.ID():
		return nil, schema.RefusalSuperseded
	case c.Session != 0:
		return nil, schema.RefusalUnknownSession
	case sameName != nil:
		return r.takeOver(sameName, c)
	case c.FirstReply > 1:
		return nil, schema.RefusalUnknownSession
	case int64(len(r.sessions.ordered)) >= r.limits.MaxSessions:
		return nil, schema.RefusalTooManySessions
	}
	return r.open(c), schema.RefusalNone
}

func (r *replica) open(c *batch.Connect) *ClientSession {
	r.lastSession++
	s := &ClientSession{
		replica: r, outbox: outbox.New(r.lastSession, run.Run{First: 1}), name: sessionName{c.Principal, c.Name},
		tokenHash: c.TokenHash, connection: c.Connection, epoch: 1, admin: c.Admin, timeouts: c.Timeouts, maxMessage: r.limits.MaxMessageBytes,
	}
	r.sessions.add(s)
	r.touched.add(s)
	r.callForSession(batch.HookOpen, s, r.service.OnSessionOpen)
	return s
}

// takeOver gives a named session to a new client. It changes nothing if it refuses.
func (r *replica) takeOver(s *ClientSession, c *batch.Connect) (*ClientSession, schema.Refusal) {
	if dropped, last := s.outbox.Span(); c.FirstReply != 0 && (c.FirstReply <= dropped || c.FirstReply > last+1) {
		return nil, schema.RefusalRepliesGone
	}
	r.sessions.setToken(s, c.TokenHash)
	s.timeouts, s.maxMessage, s.silence = c.Timeouts, r.limits.MaxMessageBytes, batch.Silence{}
	return r.resume(s, c), schema.RefusalNone
}

func (r *replica) resume(s *ClientSession, c *batch.Connect) *ClientSession {
	wasDisconnected := s.disconnected
	s.inherited, s.silence.Silent = false, 0
	r.touched.add(s)
	s.connection, s.epoch, s.admin, s.disconnected = c.Connection, s.epoch+1, c.Admin, false
	if wasDisconnected && s.phase == phaseOpen {
		r.callForSession(batch.HookResume, s, r.service.OnSessionResume)
	}
	return s
}

func (r *replica) onSilence(in batch.SessionSilence) {
	if s := r.sessions.byID[in.Session]; s != nil && in.Epoch == s.epoch {
		s.silence = in.Silence
	}
}

func (r *replica) disconnect(s *ClientSession) {
	if s.phase == phaseOpen && !s.disconnected {
		s.disconnected = true
		r.callForSession(batch.HookDisconnect, s, r.service.OnSessionDisconnect)
	}
}

func (a *ClusteredServiceAgent) onEnd(end batch.End) {
	r := a.replica
	s := r.sessions.byID[end.Session]
	if s == nil || end.Epoch != s.epoch {
		return
	}
	switch end.Ending {
	case schema.EndingDisconnected:
		r.disconnect(s)
	case schema.EndingClient, schema.EndingReleased:
		r.requestClose(s, CloseReason{Cause: ClosedByClient})
	case schema.EndingSlowConsumer:
		r.requestClose(s, CloseReason{Cause: SlowConsumer})
	case schema.EndingExpired:
		r.requestClose(s, CloseReason{Cause: Expired})
	}
	r.finishCloses()
	if end.Ending == schema.EndingExpired || end.Ending == schema.EndingReleased {
		r.sessions.remove(s)
		r.refusedOrRemoved += digest(tagRemove).with(uint64(s.ID()))
		r.outboxBytes -= int64(s.outbox.Held())
		if a.leading {
			a.proxy.queue(control.SessionRemoved{Term: r.fence.Term, Session: s.ID()})
		}
	}
}

// requestClose marks a session to be closed once the running hook returns. The first reason given stands.
func (r *replica) requestClose(s *ClientSession, reason CloseReason) {
	if s.reason.Cause == 0 {
		s.reason = reason
		r.closing = append(r.closing, s)
	}
}

// finishCloses closes the marked sessions, including any that OnSessionClose itself marks.
func (r *replica) finishCloses() {
	for i := 0; i < len(r.closing); i++ {
		s := r.closing[i]
		s.phase = phaseClosing
		r.digest = r.digest.with(tagClose, uint64(s.ID()), uint64(s.reason.Cause), uint64(s.reason.Code), textChecksum(s.reason.Text))
		if !s.openSkipped {
			r.call(hookCall{hook: batch.HookClose}, s, func() { r.service.OnSessionClose(s, s.reason) })
		}
		s.phase, r.current = phaseClosed, nil
		r.touched.add(s)
	}
	clear(r.closing)
	r.closing = r.closing[:0]
}
