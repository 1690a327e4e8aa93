// Package locator lets you add requests of your own to a node's locator.
//
// The locator is the part of a node that says where things are. It answers on the client port, with or without a
// quorum, behind the same TLS and authorisation as any other request. Each kind of request has one [Handler]. Add
// yours in cluster.Config.Handlers, and call them with client.Ask.
package locator

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/cluster/auth"
)

// Handler answers one kind of request.
type Handler struct {
	// Serve returns an answer that encodes as up to 1 MiB of JSON, or an error whose text the client is told.
	// It is called concurrently, up to 256 times, and has 5 s. A panic fails only its own request.
	Serve func(ctx context.Context, r Request) (any, error)
	// Public opens the kind to every principal. Otherwise it is for admins and members.
	Public bool
}

// Request is a question that has been authorised.
type Request struct {
	// Principal is who asks. It is zero if Member is set.
	Principal auth.Principal
	// Member is set for a node that has shown a member's certificate.
	Member lockstep.MemberID
	// Body is up to 3 KiB of JSON, and empty if the client sent none.
	Body json.RawMessage
	// View is the newest that this node has heard of. It must not be changed.
	View lockstep.View
}

// Decode reads the Body, if there is one.
func (r Request) Decode(into any) error {
	if len(r.Body) == 0 {
		return nil
	}
	if err := json.Unmarshal(r.Body, into); err != nil {
		return fmt.Errorf("the request's body: %w", err)
	}
	return nil
}
