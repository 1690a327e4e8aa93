package lockstep

import "fmt"

// SessionID names a client's session. Ids start at 1 and are never given out twice.
type SessionID uint64

// CloseCause is who or what ended a session.
type CloseCause uint8

// The causes of a close. Their numbers are those on the wire and in images.
const (
	// ClosedByClient means that the client closed the session.
	ClosedByClient CloseCause = 1
	// ClosedByService means that the service closed it, with a code and a text.
	ClosedByService CloseCause = 2
	// Expired means that the leader heard nothing from the client for the session timeout.
	Expired CloseCause = 3
	// SlowConsumer means that the client left too many replies unreceived.
	SlowConsumer CloseCause = 4
	// ReplyTooLarge means that the service offered a reply above the limit on messages.
	ReplyTooLarge CloseCause = 5
	// Quarantined means that the message after the last one applied, or the session's open, disconnect or resume, made
	// the service panic, and was skipped.
	Quarantined CloseCause = 6
)

// String gives the cause in words.
func (c CloseCause) String() string {
	switch c {
	case ClosedByClient:
		return "closed by the client"
	case ClosedByService:
		return "closed by the service"
	case Expired:
		return "expired"
	case SlowConsumer:
		return "the client did not receive its replies in time"
	case ReplyTooLarge:
		return "the service offered a reply above the size limit"
	case Quarantined:
		return "it made the service panic, and an operator has quarantined that call"
	}
	return fmt.Sprintf("cause %d", uint8(c))
}

// CloseReason is why a session ended. The service and the client are told the same reason.
type CloseReason struct {
	// Cause is who or what ended it.
	Cause CloseCause
	// Code and Text are those that the service gave to ClientSession.Close, if the cause is ClosedByService.
	Code uint32
	Text string
}

// String gives the reason in words.
func (r CloseReason) String() string {
	if r.Cause == ClosedByService {
		return fmt.Sprintf("%v with code %d, %q", r.Cause, r.Code, r.Text)
	}
	return r.Cause.String()
}
