package cluster

import (
	"context"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/cluster/internal/offline"
	"github.com/lockstep-rsm/lockstep/internal/datadir"
	"github.com/lockstep-rsm/lockstep/internal/environment"
)

// Poison names a call of a hook that made the service panic. See [lockstep.Poison].
type Poison = lockstep.Poison

// QuarantineRequest is for Quarantine.
type QuarantineRequest struct {
	// Nodes are stopped members whose directories are on this machine.
	Nodes []Config
	// Client has the credentials with which to ask the other members, if the cluster needs any.
	Client client.Config
	// Reason is the operator's, for the record.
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
