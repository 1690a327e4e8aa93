package gossip

import (
	"cmp"
	"context"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/peer"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

const (
	// noteInterval is the longest between two notes to a peer, and between two writes of the view.
	noteInterval = time.Second
	// reportLife is how long a silent member counts as in touch.
	reportLife = 3 * noteInterval
	// A node looks at itself every sampleInterval, and every eagerInterval while it leads and is not yet ready.
	sampleInterval, eagerInterval = 100 * time.Millisecond, 5 * time.Millisecond
)

// Condition is how a member is doing.
type Condition struct {
	Term   lockstep.Term
	Leader lockstep.MemberID
	// Ready says that the service has reached the leader's term, and Serving that neither lag nor anything else
	// keeps readers away.
	Ready, Serving bool
	Load           int64
	// History is known once the member is Ready.
	History lockstep.Incarnation
}

// report is what a member has last said of itself.
type report struct {
	CaughtUp bool
	Load     int64

	leader lockstep.MemberID
	heard  time.Time
}

func (r *report) fresh() bool { return r != nil && time.Since(r.heard) < reportLife }

// Wake has the keeper look at the node's condition now. It never blocks.
func (k *Keeper) Wake() {
	select {
	case k.wake <- struct{}{}:
	default:
	}
}

// Run keeps in touch with the other members until the context ends. A failure of the store is the store's to report.
func (k *Keeper) Run(ctx context.Context, condition func() Condition, dialAt func(address string) peer.Dialer) {
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() {
		for more := true; more; _ = k.save() {
			more = pause(ctx, noteInterval, nil)
		}
	})
	running.Go(func() {
		peer.ForEach(ctx, k.listOthers, func(ctx context.Context, other ids.Replica) { k.keepInTouch(ctx, dialAt, other.Member()) })
	})
	for ctx.Err() == nil {
		changed, now := k.config.Roster.Changed(), condition()
		k.sample(now)
		interval := sampleInterval
		if now.Leader == k.self && !now.Ready {
			interval = eagerInterval
		}
		select {
		case <-ctx.Done():
		case <-changed:
		case <-k.wake:
		case <-time.After(interval):
		}
	}
}

// listOthers is a peer.List. Gossip is with members, whichever replica each has.
func (k *Keeper) listOthers() ([]ids.Replica, <-chan struct{}) {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.others, k.othersChanged
}

// sample acts on the node's condition.
func (k *Keeper) sample(c Condition) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if c.Leader == k.self && c.Ready {
		k.issue(c.Term, c.History)
	}
	// A member that does not vote never campaigns, and so would follow a lost leader for ever.
	led := c.Leader == k.self || k.reports[c.Leader].fresh()
	own := &report{CaughtUp: led && c.Ready && c.Serving, Load: c.Load, leader: c.Leader, heard: time.Now()}
	if last := k.reports[k.self]; last == nil || last.CaughtUp != own.CaughtUp {
		renew(&k.news)
	}
	k.reports[k.self] = own
	everyone := k.everyone()
	var others []ids.Replica
	for _, id := range everyone {
		if id != k.self {
			others = append(others, ids.Replica(id))
		}
	}
	if !slices.Equal(others, k.others) {
		k.others = others
		renew(&k.othersChanged)
	}
	gone := func(id lockstep.MemberID) bool { return !slices.Contains(everyone, id) && !k.reports[id].fresh() }
	maps.DeleteFunc(k.announced, func(id lockstep.MemberID, _ wire.Announcement) bool { return gone(id) })
	maps.DeleteFunc(k.suggested, func(id lockstep.MemberID, _ wire.Announcement) bool { return gone(id) })
	maps.DeleteFunc(k.reports, func(id lockstep.MemberID, _ *report) bool { return gone(id) })
}

// Leader is the member that this node follows and is in touch with, or 0.
func (k *Keeper) Leader() lockstep.MemberID {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.leader()
}

func (k *Keeper) leader() lockstep.MemberID {
	if own := k.reports[k.self]; own != nil && k.reports[own.leader].fresh() {
		return own.leader
	}
	return 0
}

// InTouch reports whether every other member has been heard from lately.
func (k *Keeper) InTouch() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return !slices.ContainsFunc(k.everyone(), func(id lockstep.MemberID) bool { return id != k.self && !k.reports[id].fresh() })
}

// Replicas has the members that suit a request and are caught up, the least loaded first. Of equals, the
// leader comes last, since it has the sessions' work too.
func (k *Keeper) Replicas(request wire.ServerRequest) []wire.Replica {
	k.mu.Lock()
	defer k.mu.Unlock()
	replicas := []wire.Replica{}
	for _, id := range k.everyone() {
		place, r := k.place(id), k.reports[id]
		suits := (request.Zone == "" || request.Zone == place.Zone) && (request.Group == "" || slices.Contains(place.Groups, request.Group))
		if suits && r.fresh() && r.CaughtUp {
			replicas = append(replicas, wire.Replica{ID: id, Address: place.Client, Load: r.Load})
		}
	}
	rand.Shuffle(len(replicas), func(i, j int) { replicas[i], replicas[j] = replicas[j], replicas[i] })
	leader := k.leader()
	rank := func(r wire.Replica) int64 {
		if r.ID == leader {
			return 2*r.Load + 1
		}
		return 2 * r.Load
	}
	slices.SortStableFunc(replicas, func(a, b wire.Replica) int { return cmp.Compare(rank(a), rank(b)) })
	if request.Reader && len(replicas) > 0 {
		k.reports[replicas[0].ID].Load++
	}
	return replicas
}

// pause reports whether the context goes on.
func pause(ctx context.Context, d time.Duration, cutShort <-chan struct{}) bool {
	select {
	case <-ctx.Done():
	case <-cutShort:
	case <-time.After(d):
	}
	return ctx.Err() == nil
}
