// Package closing says why a session ended. The service and the client are told the same reason.
package closing

import (
	"fmt"

	"github.com/lockstep-rsm/lockstep/internal/schema"
)

// Cause is who or what ended a session.
type Cause uint8

// The causes. Their numbers are those on the wire and in images.
const (
	ByClient      = Cause(schema.CloseCauseClient)
	ByService     = Cause(schema.CloseCauseService)
	Expired       = Cause(schema.CloseCauseExpired)
	SlowConsumer  = Cause(schema.CloseCauseSlowConsumer)
	ReplyTooLarge = Cause(schema.CloseCauseReplyTooLarge)
	Quarantined   = Cause(schema.CloseCauseQuarantined)
)

func (c Cause) String() string {
	switch c {
	case ByClient:
		return "closed by the client"
	case ByService:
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

// Reason is a cause, with the code and text that the service gave if it closed the session.
type Reason struct {
	Cause Cause
	Code  uint32
	Text  string
}

func (r Reason) String() string {
	if r.Cause == ByService {
		return fmt.Sprintf("%v with code %d, %q", r.Cause, r.Code, r.Text)
	}
	return r.Cause.String()
}
