package service

import (
	"fmt"

	"github.com/lockstep-rsm/lockstep/internal/batch"
)

// hooksPerPulse is how many hooks run between two increments of the pulse, the counter that shows that the agent is not
// stalled. Incrementing it for every hook would cost each message an atomic write.
const hooksPerPulse = 16

// hookCall describes the running hook, for the report of a panic. It is not filled in for OnSessionMessage, which is the hot path.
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
// caller must then call leave.
func (r *replica) call(c hookCall, s *ClientSession, hook func()) bool {
	skipped := r.skipsNext(c.hook)
	r.enter(s)
	if skipped {
		r.digest = r.digest.with(tagSkip)
		return false
	}
	r.running = c
	hook()
	r.running = hookCall{}
	return true
}

// skipsNext reports whether the next call in this entry is quarantined.
func (r *replica) skipsNext(hook string) bool {
	return r.quarantine.skips(hook, Position{Entry: r.position.Entry, Index: r.position.Index + 1}, r.appVersion)
}

// callForSession calls a hook that tells the service of a change to a session. If the call is quarantined it closes the
// session, since the service's view of that session is then wrong.
func (r *replica) callForSession(hook string, s *ClientSession, do func(*ClientSession)) {
	if !r.call(hookCall{hook: hook}, s, func() { do(s) }) {
		s.openSkipped = hook == batch.HookOpen
		r.requestClose(s, CloseReason{Cause: Quarantined})
	}
	r.leave()
}

func (r *replica) mustBeApplying(what string) {
	if !r.applying {
		panic(fmt.Sprintf("%s was called from OnStart, OnTakeSnapshot, OnQuery, OnTerminate or outside any hook; "+
			"only hooks that every replica runs may change replicated state, and OnConfigCheck may not", what))
	}
}

// enter is called before each replicated hook.
func (r *replica) enter(s *ClientSession) {
	r.current = s
	r.position.Index++
	if r.position.Index%hooksPerPulse == 0 {
		r.pulse.Add(1)
	}
}

// leave is called after each replicated hook, and closes the sessions that the hook asked to close.
func (r *replica) leave() {
	r.current = nil
	if len(r.closing) > 0 {
		r.finishCloses()
	}
}
