package service

import (
	"fmt"
	"runtime/debug"
)

// PanicError is a panic in a hook, which has stopped the node.
type PanicError struct {
	// Position is the entry being applied, or 0 before the first.
	Position LogPosition
	// Session is set if the hook was for one, and Message if it was OnSessionMessage.
	Session SessionID
	Message uint64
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
	return fmt.Sprintf("the service panicked %s: %q\n%s", where, e.Value, e.Stack)
}

func (a *ClusteredServiceAgent) panicError(value any) error {
	e := &PanicError{Position: a.applied(), Value: fmt.Sprint(value), Stack: string(debug.Stack())}
	if r := a.replica; r != nil && r.current != nil {
		e.Session, e.Message = r.current.ID(), r.current.cause
	}
	return e
}
