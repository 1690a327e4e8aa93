package server

import (
	"encoding/json"

	"github.com/lockstep-rsm/lockstep/cluster/auth"
	"github.com/lockstep-rsm/lockstep/cluster/internal/locate"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

func (c *Commands) locate(r *request, args wire.LocatorRequest) (any, error) {
	if err := r.checkCluster(ids.Cluster{Incarnation: args.Incarnation}); err != nil {
		return nil, err
	}
	return c.Locator.Serve(r.ctx, locate.Call{
		LocatorRequest: args, Principal: r.who, Member: r.member, Heartbeat: r.keepalive, Waiting: r.sendWait,
		Authorize: func(action auth.Action) error {
			if r.member != 0 {
				return nil // as on the peer port, the rules and hooks for clients have no say
			}
			return r.authorize(auth.Request{Action: action, Kind: args.Kind})
		},
	})
}

// asksLocator tells the one request for which a member's certificate is good on the client port.
func asksLocator(first wire.Frame) bool {
	var request wire.AdminRequest
	return first.Kind == schema.BodyAdmin && json.Unmarshal(first.Admin(), &request) == nil && request.Command == wire.CommandLocate
}
