package client

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/dial"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

const (
	// leaderPollInterval is the longest pause between two questions to one member.
	leaderPollInterval = 200 * time.Millisecond
	// memberListAge is how long the members that a node has listed are not asked for again.
	memberListAge = time.Second
)

// leaderPoll asks every member who leads, for as long as any search waits for a silent node. The searches of one
// discovery share it, so a crowd of sessions costs the members no more than one. discovery.mu guards it.
type leaderPoll struct {
	users  int
	stop   context.CancelFunc
	asking sync.WaitGroup
	// leader is the address in the latest answer that had one.
	leader  string
	changed condition
}

// awaitOtherLeader returns a *dial.Redirect once a member names a leader other than the silent node, or nil when the
// context ends.
func (c *connector) awaitOtherLeader(ctx context.Context, silent string) error {
	d, addresses := c.discovery, c.addresses(ctx, true)
	d.mu.Lock()
	if d.poll == nil {
		d.poll = c.startLeaderPoll(addresses)
	}
	poll := d.poll
	poll.users++
	var ended error
	for ended == nil && (poll.leader == "" || poll.leader == silent) {
		ended = poll.changed.wait(ctx, &d.mu)
	}
	leader := poll.leader
	poll.users--
	last := poll.users == 0
	if last {
		d.poll = nil
	}
	d.mu.Unlock()
	if last {
		poll.stop()
		poll.asking.Wait()
	}
	if ended != nil {
		return nil //nolint:nilerr // the node has spoken, or the attempt has failed by itself
	}
	return &dial.Redirect{From: silent, To: leader}
}

// startLeaderPoll gives each address a goroutine, since several may be silent.
func (c *connector) startLeaderPoll(addresses []string) *leaderPoll {
	d, poll := c.discovery, new(leaderPoll)
	var ctx context.Context
	ctx, poll.stop = context.WithCancel(context.Background())
	for _, address := range addresses {
		poll.asking.Go(func() {
			for ok := true; ok; ok = dial.Pause(ctx, dial.Jitter(leaderPollInterval)) {
				leader := c.askLocator(ctx, address)
				d.mu.Lock()
				if leader != "" && leader != poll.leader {
					poll.leader = leader
					poll.changed.broadcast()
				}
				d.mu.Unlock()
			}
		})
	}
	return poll
}

// learnMembers asks the nodes that have answered, and have not served, where the others are. A redirect names one member
// at most, and a refusal none, so a client that knew no other address would otherwise never leave such a node.
// It does not wait for the answers, which a later round finds.
func (c *connector) learnMembers(failures []dial.Failure) {
	d := c.discovery
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.life.Err() != nil || time.Since(d.listedAt) < memberListAge {
		return
	}
	for _, f := range failures {
		if errors.As(f.Err, new(*dial.Redirect)) || dial.Classify(f.Err) == dial.Busy {
			d.listedAt = time.Now()
			d.refreshing.Go(func() { c.askLocator(d.life, f.Address) })
		}
	}
}

// askLocator records what one node knows of the members. It returns the address of that node's leader, or "".
func (c *connector) askLocator(ctx context.Context, address string) (leader string) {
	d := c.discovery
	d.mu.Lock()
	cluster := d.Cluster
	d.mu.Unlock()
	location, err := c.locateServer(ctx, cluster, address, wire.ServerRequest{})
	if err != nil {
		return ""
	}
	d.recordLocation(location)
	return location.Leader
}
