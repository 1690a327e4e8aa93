package service

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/outbox"
	"github.com/lockstep-rsm/lockstep/internal/run"
	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/timeline"
)

func (a *ClusteredServiceAgent) onConnect(c *batch.Connect) {
	r := a.replica
	s, takeover, refusal := r.connect(c)
	if s == nil {
		r.refusedOrRemoved += digest(tagRefuse).with(c.Request, uint64(refusal))
	}
	if takeover != nil {
		a.note(timeline.SessionTakenOver, s, fmt.Sprintf(", from %s to %s", cmp.Or(takeover.From, "an unknown address"), cmp.Or(takeover.To, "an unknown address")))
	}
	if !a.leading {
		return
	}
	answer := control.SessionConnected{
		Term: r.fence.Term, Request: c.Request, Refusal: refusal, Incarnation: r.history.Incarnation, Full: r.freePlaces() <= 0, Takeover: takeover,
	}
	if s != nil {
		answer.Session = s.state()
	}
	a.proxy.queue(answer)
}

// connect opens, resumes or takes over a session. It looks the session up by its token first: the token proves the
// client's right to resume, and makes a repeated open find the session that the first one made.
func (r *replica) connect(c *batch.Connect) (*ClientSession, *Takeover, schema.Refusal) {
	s, sameName := r.sessions.byToken[c.TokenHash], r.sessions.byName[sessionName{c.Principal, c.Name}]
	switch refusal := r.checkConnect(c, s, sameName); {
	case refusal != schema.RefusalNone:
		return nil, nil, refusal
	case s != nil:
		s.ack(c.Received)
		r.resume(s, c, nil)
		return s, nil, refusal
	case sameName != nil:
		return sameName, r.takeOver(sameName, c), refusal
	default:
		return r.open(c), nil, refusal
	}
}

// checkConnect is given the sessions that have the connect's token and its name. Either may be nil.
func (r *replica) checkConnect(c *batch.Connect, s, sameName *ClientSession) schema.Refusal {
	if refusal := checkIncarnation(r.history.Incarnation, c, cmp.Or(s, sameName)); refusal != schema.RefusalNone {
		return refusal
	}
	switch {
	case s != nil && (s.name.principal != c.Principal || (c.Session != 0 && c.Session != s.ID())):
		return schema.RefusalUnknownSession
	case s != nil && c.Connection <= s.connection:
		return schema.RefusalStaleConnection
	case s != nil:
	case sameName != nil && c.Session == sameName.ID():
		return schema.RefusalSuperseded
	case c.Session != 0:
		return schema.RefusalUnknownSession
	case sameName != nil:
		if dropped, last := sameName.outbox.Span(); c.FirstReply != 0 && (c.FirstReply <= dropped || c.FirstReply > last+1) {
			return schema.RefusalRepliesGone
		}
	case c.FirstReply > 1:
		return schema.RefusalUnknownSession
	case r.freePlaces() <= 0, c.Address != "" && !r.config.AdmitsSession(c.Principal, r.sessions.placesOf[c.Principal], r.freePlaces()):
		return schema.RefusalTooManySessions
	}
	return schema.RefusalNone
}

func (r *replica) freePlaces() int64 { return r.limits.MaxSessions - r.sessions.places }

func (r *replica) open(c *batch.Connect) *ClientSession {
	r.lastSession++
	s := &ClientSession{
		replica: r, outbox: outbox.New(r.lastSession, run.Run{First: 1}), name: sessionName{c.Principal, c.Name}, address: c.Address,
		tokenHash: c.TokenHash, connection: c.Connection, epoch: 1, admin: c.Admin, timeouts: c.Timeouts, maxMessage: r.limits.MaxMessageBytes,
	}
	r.sessions.add(s)
	r.touched.add(s)
	r.callForSession(batch.HookOpen, s, r.service.OnSessionOpen)
	return s
}

// takeOver gives a named session to a new client.
func (r *replica) takeOver(s *ClientSession, c *batch.Connect) *Takeover {
	takeover := &Takeover{From: s.address, To: c.Address, WasConnected: !s.disconnected}
	r.sessions.setToken(s, c.TokenHash)
	s.timeouts, s.maxMessage, s.silence = c.Timeouts, r.limits.MaxMessageBytes, batch.Silence{}
	r.resume(s, c, takeover)
	return takeover
}

// resume gives a session its next connection. The takeover is nil if that is of the same client.
func (r *replica) resume(s *ClientSession, c *batch.Connect, takeover *Takeover) {
	s.inherited, s.silence.Silent = false, 0
	r.touched.add(s)
	s.connection, s.epoch, s.admin, s.address = c.Connection, s.epoch+1, c.Admin, c.Address
	if takeover != nil && c.Address != "" && s.phase == phaseOpen {
		r.callForSession(batch.HookTakeover, s, func(s *ClientSession) { r.service.OnSessionTakeover(s, *takeover) })
	}
	wasDisconnected := s.disconnected
	s.disconnected = false
	if wasDisconnected && s.phase == phaseOpen {
		r.callForSession(batch.HookResume, s, r.service.OnSessionResume)
	}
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
		a.closeAndNote(s, CloseReason{Cause: SlowConsumer}, timeline.SessionTooSlow, "")
	case schema.EndingExpired:
		a.closeAndNote(s, CloseReason{Cause: Expired}, timeline.SessionExpired, "")
	}
	r.finishCloses()
	if end.Ending == schema.EndingExpired || end.Ending == schema.EndingReleased {
		a.forget(s)
	}
}

// forget removes a session that has closed.
func (a *ClusteredServiceAgent) forget(s *ClientSession) {
	r := a.replica
	r.sessions.remove(s)
	r.refusedOrRemoved += digest(tagRemove).with(uint64(s.ID()))
	r.outboxBytes -= int64(s.outbox.Held())
	if a.leading {
		a.proxy.queue(control.SessionRemoved{Term: r.fence.Term, Session: s.ID()})
	}
}

// onOperatorClose closes the sessions that a request covers, in id order.
func (a *ClusteredServiceAgent) onOperatorClose(request *batch.SessionClose) (decided control.CloseDecided) {
	r := a.replica
	covered := slices.DeleteFunc(slices.Clone(r.sessions.ordered), func(s *ClientSession) bool {
		return !request.Covers(s.ID(), s.name.principal, s.name.name)
	})
	decided.Position, decided.Matched = r.position.Entry, len(covered)
	if request.Name != "" && len(covered) > 1 {
		decided.Ambiguous = true
		return decided
	}
	for _, s := range covered {
		if s.phase == phaseOpen {
			decided.Closed++
		}
		a.closeAndNote(s, CloseReason{Cause: ClosedByOperator, Text: request.Reason}, timeline.SessionClosed, fmt.Sprintf(", by %q: %q", request.By, request.Reason))
		r.finishCloses()
		r.sessions.dismiss(s)
		if request.Discard {
			a.forget(s)
		}
	}
	return decided
}

// closeAndNote is requestClose for a cause that belongs in the timeline.
func (a *ClusteredServiceAgent) closeAndNote(s *ClientSession, reason CloseReason, kind timeline.Kind, more string) {
	if s.reason.Cause == 0 {
		a.note(kind, s, more)
	}
	a.replica.requestClose(s, reason)
}

func (a *ClusteredServiceAgent) note(kind timeline.Kind, s *ClientSession, more string) {
	details := fmt.Sprint("session ", s.ID())
	if s.name.name != "" {
		details += fmt.Sprintf(" %q", s.name.name)
	}
	if s.name.principal != "" {
		details += fmt.Sprintf(" of %q", s.name.principal)
	}
	a.config.Link.Journal.Session(kind, a.replica.time, details+more)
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
