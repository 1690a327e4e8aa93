package client

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/dial"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

const (
	// refreshBeats is how many of the cluster's heartbeats pass between two refreshes of a settled view.
	refreshBeats = 10
	// minRefreshRest is the least time between two refreshes, whatever asks for them.
	minRefreshRest = 100 * time.Millisecond
)

func (d *discovery) refreshSoon() {
	select {
	case d.wake <- struct{}{}:
	default:
	}
}

// reconnected is a sign that the view has changed. A client that has never had a view can wait for its first.
func (d *discovery) reconnected() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.confirmed {
		d.refreshSoon()
	}
}

// refreshLoop holds no connection between two refreshes. While the view is unsettled, as just after an
// election, it asks again after a pause that doubles up to the usual one.
func (d *discovery) refreshLoop() {
	for retry := time.Duration(0); ; {
		d.mu.Lock()
		wait := refreshBeats * min(cmp.Or(d.heartbeat, wire.MaxKeepalive), time.Hour)
		d.mu.Unlock()
		if retry > 0 {
			retry = min(retry, wait)
			wait = retry
		}
		select {
		case <-time.After(dial.Jitter(wait)):
		case <-d.wake:
		case <-d.life.Done():
			return
		}
		if d.refresh() {
			retry = 0
		} else {
			retry = max(2*retry, minRefreshRest)
		}
		d.save()
		dial.Pause(d.life, minRefreshRest)
	}
}

// errUnsettled is the failure of a node whose view is not that of the present leader.
var errUnsettled = errors.New("the node's view is not settled")

// refresh asks node after node, with any one user's credentials. It reports whether the view is settled, or else
// whether to ask again sooner would not help.
func (d *discovery) refresh() (done bool) {
	var c *connector
	d.mu.Lock()
	cluster := d.Cluster
	for c = range d.connectors {
		break
	}
	d.mu.Unlock()
	if c == nil {
		return false
	}
	answered := false
	settled, _, err := dial.Search{
		Addresses: func(ctx context.Context) []string { return c.addresses(ctx, true) },
		Try: func(ctx context.Context, address string) error {
			location, err := c.locateServer(ctx, cluster, address, wire.ServerRequest{})
			if err != nil {
				d.logger.Debug("cannot refresh the view", "address", address, "error", err)
				return err
			}
			answered = true
			if !d.recordLocation(location) {
				return errUnsettled
			}
			return nil
		},
	}.Round(d.life)
	if !answered && err == nil {
		d.source.Refresh()
	}
	return settled || err != nil
}

// save is called by the refresher, and once more when that has ended.
func (d *discovery) save() {
	if d.cache != nil {
		d.mu.Lock()
		now := d.clusterInfo
		d.mu.Unlock()
		d.cache.save(now)
	}
}
