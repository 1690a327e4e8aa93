package service

import (
	"fmt"
	"runtime/debug"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/batch"
)

// PanicError is a panic in a hook, which has stopped the node.
type PanicError struct {
	// Position is the entry being applied, or 0 before the first.
	Position LogPosition
	// Session is set if the hook was for one, and Message if it was OnSessionMessage.
	Session SessionID
	Message uint64
	// Hook is its name, if it is one that changes replicated state. Index is then its place among the entry's calls,
	// Subject names the timer, change, term or message to itself that it was called for, and AppVersion was in force.
	Hook, Subject     string
	Index, AppVersion uint32
	// Value is the text of what was given to panic.
	Value, Stack string
}

func (e *PanicError) Error() string {
	where := fmt.Sprintf("at position %d", e.Position)
	if e.Session != 0 {
		where += fmt.Sprintf(", in session %d", e.Session)
	}
	if e.Message != 0 {
		where += fmt.Sprintf(", on message %d", e.Message)
	}
	if e.Hook != "" && e.Message == 0 {
		where += ", in " + lockstep.Poison{Hook: e.Hook, Subject: e.Subject}.Call()
	}
	return fmt.Sprintf("the service panicked %s: %q\n%s", where, e.Value, e.Stack)
}

func (a *ClusteredServiceAgent) panicError(value any) error {
	e := &PanicError{Position: a.applied(), Value: fmt.Sprint(value), Stack: string(debug.Stack())}
	r := a.replica
	if r == nil {
		return e
	}
	if r.current != nil {
		e.Session, e.Message = r.current.ID(), r.current.cause
	}
	e.Hook, e.Subject, e.Index, e.AppVersion = r.running.hook, r.running.subject(), r.position.Index, r.appVersion
	if e.Message != 0 {
		e.Hook = batch.HookMessage
	}
	return e
}
