package client

import (
	"context"
	"slices"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/dial"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

// Clients is who uses a cluster.
type Clients struct {
	// Clients has the sessions, readers and watchers, the busiest first.
	Clients []lockstep.ClientInfo `json:"clients"`
	// Unanswered lists the members whose readers and watchers are missing.
	Unanswered []MemberID `json:"unanswered,omitempty"`
}

// ListClients asks the leader for its sessions, and each member for its readers and watchers. It is for admins.
func ListClients(ctx context.Context, config Config) (Clients, error) {
	c, err := newConnector(config)
	if err != nil {
		return Clients{}, err
	}
	defer c.close()
	sessions := dial.List[lockstep.ClientInfo]{}
	if err := (leaderRequest{command: wire.CommandSessions}).sendThrough(ctx, c, &sessions); err != nil {
		return Clients{}, err
	}
	members, err := askEachMember(ctx, c, func(m MemberStatus) (Clients, error) {
		var readers dial.List[lockstep.ClientInfo]
		if err := c.call(ctx, m.Address, wire.CommandReaders, nil, &readers); err != nil {
			return Clients{Unanswered: []MemberID{m.ID}}, err
		}
		return Clients{Clients: readers}, nil
	})
	all := Clients{Clients: sessions}
	for _, m := range members {
		all.Clients, all.Unanswered = append(all.Clients, m.Clients...), append(all.Unanswered, m.Unanswered...)
	}
	slices.SortStableFunc(all.Clients, lockstep.BusiestFirst)
	return all, err
}

// ListStreams describes every stream as the leader keeps it, in the order of the names. It is for admins.
func ListStreams(ctx context.Context, config Config) ([]lockstep.StreamInfo, error) {
	streams := dial.List[lockstep.StreamInfo]{}
	if err := (leaderRequest{command: wire.CommandStreams}).send(ctx, config, &streams); err != nil {
		return nil, err
	}
	return streams, nil
}
