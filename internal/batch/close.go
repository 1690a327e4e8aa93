package batch

import (
	"errors"
	"fmt"

	flatbuffers "github.com/google/flatbuffers/go"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/flat"
	"github.com/lockstep-rsm/lockstep/internal/schema"
)

// MaxCloseText bounds the text of a close.
const MaxCloseText = 1024

// SessionClose is an operator's request to close sessions.
type SessionClose struct {
	lockstep.CloseRequest
	// By is the principal who asks.
	By string
}

// Check refuses a request that is wrong whatever sessions there are.
func (c *SessionClose) Check() error {
	switch named := c.Name != "" || c.Principal != ""; {
	case named == (c.ID != 0):
		return errors.New("say which sessions to close: one by its id, or else by name, by principal, or by both")
	case max(len(c.Name), len(c.Principal), len(c.By)) > MaxNameBytes:
		return fmt.Errorf("a name or a principal has at most %d bytes", MaxNameBytes)
	case !IsPlainName(c.Reason, MaxCloseText):
		return fmt.Errorf("the reason must be one line of UTF-8 text, of %d bytes at most", MaxCloseText)
	}
	return nil
}

// Covers reports whether the request is for a session.
func (c *SessionClose) Covers(id lockstep.SessionID, principal, name string) bool {
	return (c.ID == 0 || c.ID == id) && (c.Principal == "" || c.Principal == principal) && (c.Name == "" || c.Name == name)
}

var closeLayout = flat.Layout{flat.U64, flat.Bytes, flat.Bytes, flat.Bytes, flat.U8, flat.Bytes}

// encodeClose returns 0, which leaves the field out, for nil.
func encodeClose(b *flatbuffers.Builder, c *SessionClose) flatbuffers.UOffsetT {
	if c == nil {
		return 0
	}
	name, principal, reason, by := b.CreateString(c.Name), b.CreateString(c.Principal), b.CreateString(c.Reason), b.CreateString(c.By)
	schema.SessionCloseStart(b)
	schema.SessionCloseAddSession(b, uint64(c.ID))
	schema.SessionCloseAddName(b, name)
	schema.SessionCloseAddPrincipal(b, principal)
	schema.SessionCloseAddReason(b, reason)
	schema.SessionCloseAddBy(b, by)
	schema.SessionCloseAddDiscard(b, c.Discard)
	return schema.SessionCloseEnd(b)
}

func decodeClose(a *schema.ClusterActionRequest) (*SessionClose, error) {
	var t schema.SessionClose
	switch present := a.Close(&t) != nil; {
	case present != (a.Action() == schema.ActionCloseSessions):
		return nil, errors.New("a request to close sessions goes with the action CloseSessions, and no other")
	case !present:
		return nil, nil
	}
	c := &SessionClose{By: string(t.By()), CloseRequest: lockstep.CloseRequest{
		ID: lockstep.SessionID(t.Session()), Name: string(t.Name()), Principal: string(t.Principal()), Reason: string(t.Reason()), Discard: t.Discard(),
	}}
	return c, c.Check()
}
