package engine

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lni/dragonboat/v4/raftio"
	pb "github.com/lni/dragonboat/v4/raftpb"

	"github.com/lockstep-rsm/lockstep/internal/ids"
)

const (
	// A node that hears no leader inquires this often; more often if it has yet to be let in.
	inquiryInterval, claimInterval = 500 * time.Millisecond, 50 * time.Millisecond
	// farewell lets a replica that has committed its own removal tell the others of that commit.
	farewell = 50 * time.Millisecond
)

// ErrRemoved matches the failure of a node whose data directory is no member's any more.
var ErrRemoved = errors.New("this member has been removed from the cluster, or is being replaced")

// contact is what this node has heard of a leader.
type contact struct {
	// leadsIn is the term that this node leads, or 0.
	leadsIn atomic.Uint64
	// The latest message that only a leader sends was from leader, at heardAt since started.
	leader  atomic.Uint64
	heardAt atomic.Int64
	started time.Time
	// highestTerm is that of any such message. The log may not have it yet.
	highestTerm atomic.Uint64
}

func (c *contact) leads() bool { return c.leadsIn.Load() != 0 }

func (c *contact) heard(leader, term uint64) {
	raise(&c.highestTerm, term)
	c.leader.Store(leader)
	c.heardAt.Store(int64(time.Since(c.started)))
}

// leaderInTouch is 0 unless this node leads, or has just heard from one that does. Raft's own belief will
// not do, since a non-voter never gives its leader up.
func (e *Engine) leaderInTouch() ids.Replica {
	switch c := &e.contact; {
	case c.leads():
		return e.replica()
	case time.Since(c.started)-time.Duration(c.heardAt.Load()) < e.config.ElectionTimeout:
		return ids.Replica(c.leader.Load())
	}
	return 0
}

func (e *Engine) removed(source string) error {
	return fmt.Errorf("%w, as %s; %s takes no further part", ErrRemoved, source, e.roll.dir())
}

// checkStanding refuses a start that could come to nothing.
func (e *Engine) checkStanding() error {
	switch m := e.membership(); {
	case m.Removed[e.replica()]:
		return e.removed("its log shows")
	case len(m.Votes) > 1 && e.config.Transport.Listener == nil:
		return fmt.Errorf("%s belongs to a cluster of members %v, and the config gives this one no peer_address; correct the config",
			e.roll.dir(), e.config.Transport.Roster.Members())
	}
	return nil
}

// watchStanding stops a node that has been removed, and has one that joins claim its place.
func (e *Engine) watchStanding(ctx context.Context) {
	remindAt := time.Now().Add(firstReminder + claimLife)
	for {
		e.roll.keepHistory()
		m, changed := e.Membership()
		pause := inquiryInterval
		switch {
		case m.Removed[e.replica()]:
			sleep(ctx, farewell)
			e.fail(e.removed("its log shows"))
			return
		case e.leaderInTouch() != 0:
		case m.Votes[e.replica()] && m.Voters() == 1:
			e.campaign()
			pause = e.config.ElectionTimeout / electionTicks
		default:
			uninvited := e.inquireOfAll(ctx)
			if !m.Has(e.replica()) && !uninvited {
				pause = claimInterval
			} else if !m.Has(e.replica()) && time.Now().After(remindAt) {
				remindAt = time.Now().Add(reminderInterval)
				e.config.Logger.Warn(`this node waits to join, and its invitation has been withdrawn or taken by another; see "lockstep member list"`)
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-changed:
		case <-time.After(pause):
		}
	}
}

// inquireOfAll reports whether the leader has no place for this node.
func (e *Engine) inquireOfAll(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, claimLife/2)
	defer cancel()
	self, roster := e.replica(), e.config.Transport.Roster
	var q inquiry
	if !self.IsFounder() {
		q.Claim = new(roster.Address(self.Member()))
	}
	var asking sync.WaitGroup
	var uninvited atomic.Bool
	for member, address := range roster.Addresses() {
		if member == self.Member() || address.Peer == "" {
			continue
		}
		asking.Go(func() {
			s := inquire(ctx, e.transport, member, address.Peer, q)
			if s.From == 0 || e.roll.knowsOtherwise(s.From, s.Directory) {
				return
			}
			if s.Removed {
				e.fail(e.removed(fmt.Sprintf("member %d says", member)))
			}
			if s.Leads && s.Addresses == nil {
				uninvited.Store(true)
			}
			for id, theirs := range s.Addresses {
				if roster.Address(id).Peer == "" {
					roster.SetAddress(id, theirs)
				}
			}
		})
	}
	asking.Wait()
	return uninvited.Load()
}

// campaign spares the only voter the wait for an election timeout, which is set for the cluster that it may become.
func (e *Engine) campaign() {
	self := uint64(e.replica())
	e.deliver(pb.MessageBatch{
		DeploymentId: deployment, BinVer: raftio.TransportBinVersion,
		Requests: []pb.Message{{Type: pb.TimeoutNow, ShardID: shard, From: self, To: self}},
	})
}
