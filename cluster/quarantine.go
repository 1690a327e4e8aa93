package cluster

import (
	"context"

	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/cluster/internal/offline"
	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/datadir"
	"github.com/lockstep-rsm/lockstep/internal/environment"
)

// Poison names a call of a hook that made the service panic: by its Position, and the Session and Message number of a
// message, or else the Hook and its Subject. It has the text of the Panic. Once it is quarantined, it also has the
// operator's Reason and the Time. Its methods Call and Effect say in words what is skipped, and what that does.
type Poison = batch.Quarantine

// QuarantineRequest is for Quarantine.
type QuarantineRequest struct {
	// Nodes are stopped members whose directories are on this machine.
	Nodes []Config
	// Client has the credentials with which to ask the other members, if the cluster needs any.
	Client client.Config
	Reason string
	// Confirm, if set, is asked last. Nothing is changed if it returns an error.
	Confirm func(Poison) error
}

// Quarantine has members skip the call of a hook that has stopped them, from their next start on. Every member that
// stops there needs this. A session whose message, open, disconnect or resume is skipped is closed, with the cause Quarantined.
//
// It refuses if a member that can be reached has applied the entry, or if a given member's files show that one had.
func Quarantine(ctx context.Context, request QuarantineRequest) (Poison, error) {
	var nodes []datadir.Options
	for _, config := range request.Nodes {
		config = config.withDefaults()
		if err := config.validate(); err != nil {
			return Poison{}, err
		}
		nodes = append(nodes, config.dirOptions(environment.From(ctx)))
	}
	return offline.Quarantine(ctx, offline.QuarantineRequest{Nodes: nodes, Client: request.Client, Reason: request.Reason, Confirm: request.Confirm})
}
