package locate

import (
	"context"

	"github.com/lockstep-rsm/lockstep/internal/wire"
)

func (l *Locator) locateServer(_ context.Context, r request) (any, error) {
	var wish wire.ServerRequest
	if err := r.Decode(&wish); err != nil {
		return nil, err
	}
	keeper := l.config.Gossip
	location, leader := wire.ServerLocation{View: r.View, Heartbeat: r.heartbeat, Replicas: keeper.Replicas(wish)}, keeper.Leader()
	for _, place := range keeper.Places() {
		if place.ID == leader {
			location.Leader = place.Client
		}
		if place.Client != "" {
			location.Locators = append(location.Locators, place.Client)
		}
	}
	return location, nil
}

func (l *Locator) locatePeers(_ context.Context, r request) (any, error) {
	c := l.config
	return wire.PeerLocation{
		View: r.View, Member: c.Self.ID, Leader: c.Gossip.Leader(), Founders: c.Founders, Peers: c.Gossip.Places(), Settings: c.Settings,
	}, nil
}
