package client

import (
	"cmp"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/dial"

	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

const (
	// refreshBeats is how many of the cluster's heartbeats pass between two refreshes of a settled view.
	refreshBeats = 10
	// minRefreshRest is the least time between two refreshes, whatever asks for them.
	minRefreshRest = 100 * time.Millisecond
)

func (b *book) refreshSoon() {
	select {
	case b.wake <- struct{}{}:
	default:
	}
}

// reconnected is a sign that the view has changed. A process that has never had a view can wait for its first.
func (b *book) reconnected() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.live {
		b.refreshSoon()
	}
}

// keepFresh holds no connection between two refreshes. While the view is unsettled, as just after an
// election, it asks again after a pause that doubles up to the usual one.
func (b *book) keepFresh() {
	for retry := time.Duration(0); ; {
		b.mu.Lock()
		wait := refreshBeats * min(cmp.Or(b.heartbeat, wire.MaxKeepalive), time.Hour)
		b.mu.Unlock()
		if retry > 0 {
			retry = min(retry, wait)
			wait = retry
		}
		select {
		case <-time.After(dial.Jitter(wait)):
		case <-b.wake:
		case <-b.life.Done():
			return
		}
		if b.refresh() {
			retry = 0
		} else {
			retry = max(2*retry, minRefreshRest)
		}
		b.save()
		dial.Pause(b.life, minRefreshRest)
	}
}

// refresh asks node after node, with any one holder's credentials, until the view is settled.
func (b *book) refresh() (settled bool) {
	var d *dialer
	b.mu.Lock()
	cluster := b.Cluster
	for d = range b.dialers {
		break
	}
	b.mu.Unlock()
	if d == nil {
		return false
	}
	answered := false
	for _, address := range d.addresses(b.life, true) {
		location, err := d.locateServer(b.life, cluster, address, wire.ServerRequest{})
		switch {
		case err == nil && b.located(location):
			return true
		case b.life.Err() != nil, refusedWith(err, schema.RefusalForbidden):
			return true // to ask sooner would not help
		case err != nil:
			b.logger.Debug("cannot refresh the view", "address", address, "error", err)
		}
		answered = answered || err == nil
	}
	if !answered {
		b.source.Refresh()
	}
	return false
}

// save is called by the refresher, and once more when that has ended.
func (b *book) save() {
	if b.cache != nil {
		b.mu.Lock()
		now := b.known
		b.mu.Unlock()
		b.cache.save(now)
	}
}
