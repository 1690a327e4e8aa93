package client

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/lockstep-rsm/lockstep/internal/wire"
)

type (
	// View is a cluster's Members, each a ViewMember, and the Leader that issued it in its Term. Of two views of
	// one Cluster and Incarnation, that with the higher Version is the newer.
	View = wire.View
	// ViewMember is a member's ID and Address, whether it is a Voter, and its Site, Zone and Groups.
	ViewMember = wire.ViewMember
)

func locatorRequest(kind string, body any) (_ request, err error) {
	args := wire.LocatorRequest{Kind: kind}
	if body != nil {
		args.Body, err = json.Marshal(body)
	}
	if len(args.Body) > wire.MaxLocatorBody {
		err = fmt.Errorf("the request has %d bytes of JSON, and may have %d", len(args.Body), wire.MaxLocatorBody)
	}
	return request{command: wire.CommandLocate, args: args}, err
}

// locateServer asks one node, once.
func (d *dialer) locateServer(ctx context.Context, cluster, address string, wish wire.ServerRequest) (location wire.ServerLocation, _ error) {
	r, err := locatorRequest(wire.KindServer, wish)
	if err == nil {
		err = r.toMember(ctx, d, cluster, address, &location)
	}
	if err == nil {
		err = location.View.Check()
	}
	return location, err
}
