package service

import (
	"fmt"

	"github.com/lockstep-rsm/lockstep/internal/batch"
)

// hookCall describes the running hook, unless that is OnSessionMessage, whose path has nothing to spare.
type hookCall struct {
	hook  string
	timer timerKey
	// number is that of a message to itself, or an application version; name is that of a value.
	number uint64
	name   string
}

// subject names what the hook was called for, beyond a session.
func (c hookCall) subject() string {
	switch c.hook {
	case batch.HookTimer:
		return fmt.Sprintf("the timer of kind %d and id %d", c.timer.Kind, c.timer.ID)
	case batch.HookSelfMessage:
		return fmt.Sprintf("the service's message %d to itself", c.number)
	case batch.HookConfigChange:
		return "the change to " + c.name
	case batch.HookAppVersion:
		return fmt.Sprintf("the activation of application version %d", c.number)
	case batch.HookTerm:
		return fmt.Sprintf("term %d", c.number)
	}
	return ""
}

// call runs a replicated hook, unless an operator has quarantined that call. It reports whether the hook ran. The
// caller then finishes any closes, by leave.
func (r *replica) call(c hookCall, s *ClientSession, hook func()) bool {
	skipped := r.skipsNext(c.hook)
	r.enter(s)
	if skipped {
		r.digest = r.digest.with(actSkip)
		return false
	}
	r.running = c
	hook()
	r.running = hookCall{}
	return true
}

func (r *replica) skipsNext(hook string) bool {
	for i := range r.quarantine {
		if r.quarantine[i].Skips(hook, Position{Entry: r.position.Entry, Index: r.position.Index + 1}, r.appVersion) {
			return true
		}
	}
	return false
}

// callForSession closes a session of which the service has missed a change, since it can no longer be served rightly.
func (r *replica) callForSession(hook string, s *ClientSession, do func(*ClientSession)) {
	if !r.call(hookCall{hook: hook}, s, func() { do(s) }) {
		s.unannounced = hook == batch.HookOpen
		r.requestClose(s, CloseReason{Cause: Quarantined})
	}
	r.leave()
}

// quarantinedMessage returns the number of the run's message that must be skipped, or 0.
func (r *replica) quarantinedMessage(in *batch.Run) uint64 {
	for i := range r.quarantine {
		if q := &r.quarantine[i]; q.Message != 0 && q.Position == r.position.Entry && q.Session == in.Session {
			return q.Message
		}
	}
	return 0
}
