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

// bookKey has what decides which cluster a config leads to. Credentials are not in it: every principal is
// told the same, and each connection is checked by the rules of the config that opens it.
type bookKey struct {
	cluster, list, caFile, cacheFile string
	lookup                           Lookup
}

// book is what a process knows of where one cluster's members are. Any goroutine may use it.
type book struct {
	shared  *Shared
	key     bookKey
	logger  *slog.Logger
	names   *lookup.Dialer
	opening sync.Once
	source  *lookup.Watcher
	cache   *cache
	// holders is guarded by shared.mu.
	holders int

	wake chan struct{}
	// life ends with the last holder, and with it the goroutine that refreshes.
	life       context.Context
	stop       context.CancelFunc
	refreshing sync.WaitGroup

	mu      sync.Mutex
	dialers map[*dialer]struct{}
	// listeners has those of the dialers that are told of views.
	listeners map[*listener]struct{}
	known
	// live is whether a node has confirmed the view, which may otherwise be the cache's.
	live bool
	// leader is an address, and only a guess.
	leader string
	// heartbeat is 0 until the cluster has answered.
	heartbeat time.Duration
	// refreshed is whether the refresher has been started.
	refreshed bool
	failed    map[string]time.Time
}

// known is what the cluster has said of itself. Each part is replaced and never added to, so an address
// that has left is forgotten.
type known struct {
	Cluster string `json:"cluster"`
	View    View   `json:"view"`
	// Told is the latest list from any node, which may be ahead of the view.
	Told []string `json:"addresses"`
}

func openBook(c Config, logger *slog.Logger) *book {
	list := strings.Join(slices.Compact(slices.Sorted(slices.Values(c.Addresses))), " ")
	key := bookKey{cluster: c.Cluster, list: list, caFile: c.TLS.CAFile, cacheFile: c.CacheFile, lookup: c.Lookup}
	shared := cmp.Or(c.Shared, new(Shared))
	shared.mu.Lock()
	if shared.books == nil {
		shared.books = map[bookKey]*book{}
	}
	b := shared.books[key]
	if b == nil {
		b = &book{
			shared: shared, key: key, logger: logger, names: lookup.NewDialer(c.Lookup, dialTimeout), wake: make(chan struct{}, 1), known: known{Cluster: c.Cluster},
			dialers: map[*dialer]struct{}{}, listeners: map[*listener]struct{}{}, failed: map[string]time.Time{},
		}
		b.life, b.stop = context.WithCancel(context.Background())
		shared.books[key] = b
	}
	b.holders++
	b.shared.mu.Unlock()
	b.opening.Do(func() {
		b.source = lookup.WatchThrough(c.Dial, c.Lookup, c.Addresses, b.logger)
		if c.CacheFile != "" {
			b.cache, b.known = openCache(key, b.logger)
		}
	})
	return b
}

// leave may be called again.
func (b *book) leave(d *dialer) {
	b.mu.Lock()
	_, held := b.dialers[d]
	delete(b.dialers, d)
	delete(b.listeners, d.listener)
	b.mu.Unlock()
	if !held {
		return
	}
	b.shared.mu.Lock()
	b.holders--
	last := b.holders == 0
	if last {
		delete(b.shared.books, b.key)
	}
	b.shared.mu.Unlock()
	if last {
		b.mu.Lock()
		b.stop() // under the lock, so that no refresher starts after the wait
		b.mu.Unlock()
		b.source.Close()
		b.refreshing.Wait()
		b.save()
	}
}

// join makes a dialer that is ready one of those that the refresher may borrow.
func (b *book) join(d *dialer) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.dialers[d] = struct{}{}
}

// awaitSource waits for the source's first look. That goes before the cache, which may be long out of date.
func (b *book) awaitSource(ctx context.Context) {
	var enough <-chan time.Time
	if b.cache != nil && b.cache.loaded {
		enough = time.After(time.Until(b.cache.opened.Add(sourceGrace)))
	}
	select {
	case <-b.source.Looked():
	case <-enough:
	case <-ctx.Done():
	}
}

// members returns the addresses that the cluster has given, and the one that led last, or "".
func (b *book) members() (addresses []string, leader string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Concat(b.Told, b.View.Addresses()), b.leader
}

func (b *book) view() View {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.View
}

// deadLast drops repeats, and moves to the end those that have lately failed, the latest last.
func (b *book) deadLast(addresses []string) []string {
	var order []string
	for _, address := range addresses {
		if address != "" && !slices.Contains(order, address) {
			order = append(order, address)
		}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	maps.DeleteFunc(b.failed, func(_ string, at time.Time) bool { return time.Since(at) > failureMemory })
	slices.SortStableFunc(order, func(x, y string) int { return b.failed[x].Compare(b.failed[y]) })
	return order
}

// reached records whether anything answered at an address.
func (b *book) reached(address string, answered bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if answered {
		delete(b.failed, address)
	} else {
		b.failed[address] = time.Now()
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

func (b *book) greeted(g greeting) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.take(g)
	if !b.live && (b.cache != nil || len(b.listeners) > 0) {
		b.refreshSoon()
	}
}

func (b *book) take(g greeting) {
	if !b.isOurs(g.cluster) {
		return
	}
	if len(g.addresses) > 0 {
		b.Told = g.addresses[:min(len(g.addresses), wire.MaxViewMembers)]
	}
	b.Cluster, b.leader = cmp.Or(b.Cluster, g.cluster), cmp.Or(g.leader, b.leader)
	if !b.refreshed && (g.heartbeat > 0 || g.lasting) && b.life.Err() == nil {
		b.refreshed = true
		b.refreshing.Go(b.keepFresh)
	}
	b.heartbeat = cmp.Or(max(g.heartbeat, 0), b.heartbeat)
}

// isOurs is false for a stranger that a config without a cluster's name has come upon.
func (b *book) isOurs(cluster string) bool { return b.Cluster == "" || cluster == b.Cluster }

// located takes a locator's answer, unless that is behind what is known. It reports whether the view is
// that of the present leader, as far as the answer shows.
func (b *book) located(l wire.ServerLocation) (settled bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	before, view := b.View, l.View
	sameHistory := view.SameHistory(before)
	// A member that is left over from before a restore has no leader, unless enough are left to elect one.
	leftOver := !sameHistory && b.live && (l.Leader == "" || (view.History != 0 && view.History < before.History))
	if !b.isOurs(view.Cluster) || (sameHistory && view.Version < before.Version) || leftOver {
		return false
	}
	b.take(greeting{cluster: view.Cluster, leader: l.Leader, addresses: l.Locators, heartbeat: l.Heartbeat})
	if view.Version == 0 {
		return false
	}
	if first := !b.live || !sameHistory; first || view.Version > before.Version {
		b.View, b.live = view, true
		for listener := range b.listeners {
			listener.tellView(view, first || view.Term != before.Term)
		}
	}
	return l.Leader == view.Member(view.Leader).Address
}

func (b *book) listen(l *listener) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.listeners[l] = struct{}{}; b.live {
		l.tellView(b.View, true)
	} else {
		b.refreshSoon()
	}
}
