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
	// Quarantined means that the message after the last one applied, or the session's open, disconnect, resume or
	// takeover, made the service panic, and was skipped.
	Quarantined CloseCause = 6
	// ClosedByOperator means that an operator closed it, with a text.
	ClosedByOperator CloseCause = 7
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
	case ClosedByOperator:
		return "closed by an operator"
	}
	return fmt.Sprintf("cause %d", uint8(c))
}

// CloseReason is why a session ended. The service and the client are told the same reason.
type CloseReason struct {
	// Cause is who or what ended it.
	Cause CloseCause
	// Code and Text are those that the service gave to ClientSession.Close, if the cause is ClosedByService. With
	// ClosedByOperator, Text is the operator's reason.
	Code uint32
	Text string
}

// String gives the reason in words.
func (r CloseReason) String() string {
	if r.Cause == ClosedByService {
		return fmt.Sprintf("%v with code %d, %q", r.Cause, r.Code, r.Text)
	}
	if r.Text != "" {
		return fmt.Sprintf("%v: %q", r.Cause, r.Text)
	}
	return r.Cause.String()
}

// CloseRequest says which sessions an operator closes. It has an ID, or else a Name, a Principal or both.
type CloseRequest struct {
	// ID names one session.
	ID SessionID `json:"id,omitempty"`
	// Name is a named session's. If several principals have one of that name, Principal must say which.
	Name string `json:"name,omitempty"`
	// Principal, without a Name, stands for all of its sessions.
	Principal string `json:"principal,omitempty"`
	// Reason is told to the service and to the client. It is one line, of 1,024 bytes at most.
	Reason string `json:"reason,omitempty"`
	// Discard also forgets the sessions at once, with their unacked replies. Otherwise they stay, as any closed
	// session does, until the client has had everything or has expired.
	Discard bool `json:"discard,omitempty"`
}

// ClosedSessions is what a CloseRequest has done.
type ClosedSessions struct {
	// Position is that of the request in the log.
	Position Position `json:"position"`
	// Matched counts the sessions that it covers, and Closed those of them that were still open.
	Matched int `json:"matched"`
	Closed  int `json:"closed"`
}

// Takeover describes a named session's change of hands.
type Takeover struct {
	// From is the address of the previous holder's last connection, and To is the new holder's.
	From, To string
	// WasConnected says that the previous holder had not yet been silent for its disconnect timeout. So it has only just
	// died, or it is alive and has been evicted.
	WasConnected bool
}
