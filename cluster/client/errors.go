package client

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/dial"
)

var (
	// ErrClosed matches every error from a session that has ended, or that Close is ending; and that of a
	// reader or a subscription after Close.
	ErrClosed = errors.New("closed")
	// ErrUnavailable means that no leader was found within Config.ReconnectTimeout.
	ErrUnavailable = dial.ErrUnavailable
	// ErrRefused means that a node turned the client away. The error's text says why.
	ErrRefused = dial.ErrRefused
	// ErrDenied is the ErrRefused of a client whose credentials were not accepted, or do not allow the request.
	ErrDenied = dial.ErrDenied
	// ErrDeclined means that the cluster judged an operator's request unsafe or impossible, and changed nothing.
	ErrDeclined = dial.ErrDeclined
	// ErrUntrusted means that a node did not prove to be a member of the cluster, so it was sent nothing.
	ErrUntrusted = dial.ErrUntrusted
	// ErrSuperseded means that another Dial has taken the session over.
	ErrSuperseded = dial.ErrSuperseded
	// ErrNoSession means that the session to be resumed or taken over has ended, or never was.
	ErrNoSession = dial.ErrNoSession
	// ErrRepliesGone means that a session cannot be taken over from SessionConfig.FirstReply. It stays as it was.
	ErrRepliesGone = dial.ErrRepliesGone
	// ErrTrimmed matches a *TrimmedError.
	ErrTrimmed = errors.New("those events have been trimmed")
	// ErrOtherIncarnation means that a cursor, a watch or a session is of another cluster, or of this one before it was
	// restored or lost entries. What the client has seen may never have happened here; MemberStatus.History says up to where it has.
	ErrOtherIncarnation = dial.ErrOtherIncarnation
	// ErrQuery means that the service gave no answer to a query. The error's text says why.
	ErrQuery = errors.New("the query failed")
	// ErrTooLarge means that a message is above the cluster's limit. It was not sent.
	ErrTooLarge = errors.New("the message is too large")
	// ErrBackPressure is TrySend's answer where Send would wait. The message was not sent.
	ErrBackPressure = errors.New("back pressure")
	// ErrPending means that Call stopped waiting, and that the session goes on delivering its message.
	ErrPending = errors.New("the message is still on its way")
)

type (
	// CloseReason is why a session ended. See [lockstep.CloseReason].
	CloseReason = lockstep.CloseReason
	// CloseCause is who or what ended a session. See [lockstep.CloseCause].
	CloseCause = lockstep.CloseCause
)

// The causes of a close.
const (
	ClosedByClient   = lockstep.ClosedByClient
	ClosedByService  = lockstep.ClosedByService
	ClosedByOperator = lockstep.ClosedByOperator
	// Expired means that the leader heard nothing from the client for the session timeout.
	Expired = lockstep.Expired
	// SlowConsumer means that the client left too many replies unreceived.
	SlowConsumer = lockstep.SlowConsumer
	// ReplyTooLarge means that the service offered a reply above the limit on messages.
	ReplyTooLarge = lockstep.ReplyTooLarge
	// Quarantined means that the message after the last one applied, or the session's open, disconnect, resume or
	// takeover, made the service panic, and was skipped.
	Quarantined = lockstep.Quarantined
)

// ClosedError is the end of a session. It matches ErrClosed, and Err if there is one.
type ClosedError struct {
	// Reason is the cluster's. Its Cause is 0 if the client gave up without one.
	Reason CloseReason
	// Err is why the client gave up, if it did.
	Err error
	// Messages up to number Applied were applied. The next Unknown messages may have been. Any after
	// those were not, and never will be. With ErrOtherIncarnation, this is true only of the history that has ended.
	Applied, Unknown uint64
	// RepliesLost is set unless every reply that the service offered has reached this client.
	RepliesLost bool
}

func (e *ClosedError) Error() string {
	parts := []string{"the session is closed"}
	if e.Reason.Cause != 0 {
		parts = append(parts, e.Reason.String())
	}
	if e.Err != nil {
		parts = append(parts, e.Err.Error())
	}
	text := fmt.Sprintf("%s; %d messages were applied", strings.Join(parts, ": "), e.Applied)
	if e.Unknown > 0 {
		text += fmt.Sprintf(", and the outcome of messages %d to %d is unknown", e.Applied+1, e.Applied+e.Unknown)
	}
	if e.RepliesLost {
		text += "; replies may have been lost"
	}
	return text
}

// Is matches ErrClosed, and also io.EOF if the session ended cleanly: the client closed it, and no
// reply was lost. So a loop that receives until io.EOF cannot take a loss for the end.
func (e *ClosedError) Is(target error) bool {
	return target == ErrClosed || (target == io.EOF && e.Reason.Cause == ClosedByClient && !e.RepliesLost)
}

func (e *ClosedError) Unwrap() error { return e.Err }
