package client

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/lookup"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

const (
	// failureMemory is how long an address that did not answer is tried last.
	failureMemory = 30 * time.Second
	// sourceGrace is how long a source's first look is waited for when there are cached addresses to try.
	sourceGrace = time.Second
)

// discoveryKey has what decides which cluster a config leads to. Credentials are not in it: every principal is
// told the same, and each connection is checked by the rules of the config that opens it.
type discoveryKey struct {
	cluster, list, caFile, cacheFile string
	lookup                           Lookup
}

func keyOf(c Config) discoveryKey {
	list := strings.Join(slices.Compact(slices.Sorted(slices.Values(c.Addresses))), " ")
	return discoveryKey{cluster: c.Cluster, list: list, caFile: c.TLS.CAFile, cacheFile: c.CacheFile, lookup: c.Lookup}
}

// discovery is what is known of where one cluster's members are. Connectors share it through a Shared. Any goroutine may use it.
type discovery struct {
	shared *Shared
	key    discoveryKey
	logger *slog.Logger
	// tcp remembers where host names have led.
	tcp *lookup.Dialer
	// starting sets source and cache. The cache is nil without a cache file.
	starting sync.Once
	source   *lookup.Watcher
	cache    *cache
	// users is guarded by shared.mu.
	users int

	wake chan struct{}
	// life ends with the last user, and with it the goroutines that refresh.
	life       context.Context
	stop       context.CancelFunc
	refreshing sync.WaitGroup

	mu         sync.Mutex
	connectors map[*connector]struct{}
	// listeners has those of the connectors that are told of views.
	listeners map[*listener]struct{}
	clusterInfo
	// confirmed is whether a node has given the view, which may otherwise be the cache's.
	confirmed bool
	// leader is an address, and only a guess.
	leader string
	// heartbeat is 0 until the cluster has answered.
	heartbeat        time.Duration
	refresherStarted bool
	// failed has when each address last gave no answer.
	failed map[string]time.Time
	// poll is nil unless a search waits for a silent node. listedAt is when learnMembers last asked.
	poll     *leaderPoll
	listedAt time.Time
}

// clusterInfo is what the cluster has said of itself. Each part is replaced and never added to, so an address
// that has left is forgotten.
type clusterInfo struct {
	Cluster string `json:"cluster"`
	View    View   `json:"view"`
	// Addresses is the latest list from any node, which may be ahead of the view.
	Addresses []string `json:"addresses"`
}

func newDiscovery(shared *Shared, key discoveryKey, logger *slog.Logger) *discovery {
	d := &discovery{
		shared: shared, key: key, logger: logger, tcp: lookup.NewDialer(key.lookup, dialTimeout),
		wake: make(chan struct{}, 1), clusterInfo: clusterInfo{Cluster: key.cluster},
		connectors: map[*connector]struct{}{}, listeners: map[*listener]struct{}{}, failed: map[string]time.Time{},
	}
	d.life, d.stop = context.WithCancel(context.Background())
	return d
}

func (d *discovery) start(config Config) {
	d.source = lookup.WatchThrough(config.Dial, config.Lookup, config.Addresses, d.logger)
	if config.CacheFile != "" {
		d.cache, d.clusterInfo = openCache(d.key, d.logger)
	}
}

// join adds a connector to those whose credentials the refresher may borrow.
func (d *discovery) join(c *connector) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.connectors[c] = struct{}{}
}

// leave may be called again. For the last user, it returns when all goroutines have ended.
func (d *discovery) leave(c *connector) {
	d.mu.Lock()
	_, joined := d.connectors[c]
	delete(d.connectors, c)
	delete(d.listeners, c.listener)
	d.mu.Unlock()
	if !joined || !d.shared.release(d) {
		return
	}
	d.mu.Lock()
	d.stop() // under the lock, so that no refresher starts after the wait
	d.mu.Unlock()
	d.source.Close()
	d.refreshing.Wait()
	d.save()
}

// awaitSource waits for the source's first look. That goes before the cache, which may be long out of date.
func (d *discovery) awaitSource(ctx context.Context) {
	var enough <-chan time.Time
	if d.cache != nil && d.cache.loaded {
		enough = time.After(time.Until(d.cache.opened.Add(sourceGrace)))
	}
	select {
	case <-d.source.Looked():
	case <-enough:
	case <-ctx.Done():
	}
}

// members returns the addresses that the cluster has given, and the one that led last, or "".
func (d *discovery) members() (addresses []string, leader string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Concat(d.Addresses, d.View.Addresses()), d.leader
}

func (d *discovery) view() View {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.View
}

// failedLast drops repeats, and moves to the end those that have lately failed, the latest last.
func (d *discovery) failedLast(addresses []string) []string {
	var order []string
	for _, address := range addresses {
		if address != "" && !slices.Contains(order, address) {
			order = append(order, address)
		}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	maps.DeleteFunc(d.failed, func(_ string, at time.Time) bool { return time.Since(at) > failureMemory })
	slices.SortStableFunc(order, func(x, y string) int { return d.failed[x].Compare(d.failed[y]) })
	return order
}

// recordAttempt notes whether anything answered at an address.
func (d *discovery) recordAttempt(address string, answered bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if answered {
		delete(d.failed, address)
	} else {
		d.failed[address] = time.Now()
	}
}

// greeting is what a node says of its cluster as a connection opens. What it does not say is zero.
type greeting struct {
	cluster, leader string
	addresses       []string
	heartbeat       time.Duration
	// lasting marks a connection that may stay while the members change, though it gives no heartbeat.
	lasting bool
}

func (d *discovery) recordGreeting(g greeting) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.applyGreeting(g)
	if !d.confirmed && (d.cache != nil || len(d.listeners) > 0) {
		d.refreshSoon()
	}
}

func (d *discovery) applyGreeting(g greeting) {
	if !d.isOurs(g.cluster) {
		return
	}
	if len(g.addresses) > 0 {
		d.Addresses = g.addresses[:min(len(g.addresses), wire.MaxViewMembers)]
	}
	d.Cluster, d.leader = cmp.Or(d.Cluster, g.cluster), cmp.Or(g.leader, d.leader)
	if !d.refresherStarted && (g.heartbeat > 0 || g.lasting) && d.life.Err() == nil {
		d.refresherStarted = true
		d.refreshing.Go(d.refreshLoop)
	}
	d.heartbeat = cmp.Or(max(g.heartbeat, 0), d.heartbeat)
}

// isOurs is false for another cluster that a config without a cluster's name has come upon.
func (d *discovery) isOurs(cluster string) bool { return d.Cluster == "" || cluster == d.Cluster }

// recordLocation takes a locator's answer, unless that is behind what is known. It reports whether the view is
// that of the present leader, as far as the answer shows.
func (d *discovery) recordLocation(l wire.ServerLocation) (settled bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	before, view := d.View, l.View
	sameHistory := view.SameHistory(before)
	// A member that is left over from before a restore has no leader, unless enough are left to elect one.
	leftOver := !sameHistory && d.confirmed && (l.Leader == "" || (view.History != 0 && view.History < before.History))
	if !d.isOurs(view.Cluster) || (sameHistory && view.Version < before.Version) || leftOver {
		return false
	}
	d.applyGreeting(greeting{cluster: view.Cluster, leader: l.Leader, addresses: l.Locators, heartbeat: l.Heartbeat})
	if view.Version == 0 {
		return false
	}
	if first := !d.confirmed || !sameHistory; first || view.Version > before.Version {
		d.View, d.confirmed = view, true
		for listener := range d.listeners {
			listener.notifyView(view, first || view.Term != before.Term)
		}
	}
	return l.Leader == view.Member(view.Leader).Address
}

func (d *discovery) listen(l *listener) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.listeners[l] = struct{}{}
	if d.confirmed {
		l.notifyView(d.View, true)
	} else {
		d.refreshSoon()
	}
}
