package members

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/dial"
	"github.com/lockstep-rsm/lockstep/internal/ids"
)

const (
	// A node that hears no leader inquires this often; more often if it has yet to be let in.
	inquiryInterval, claimInterval = 500 * time.Millisecond, 50 * time.Millisecond
	// removalGrace lets a replica that has committed its own removal tell the others of that commit.
	removalGrace = 50 * time.Millisecond
)

// ErrRemoved matches the failure of a node whose data directory is no member's any more.
var ErrRemoved = errors.New("this member has been removed from the cluster, or is being replaced")

func (m *Members) removed(source string) error {
	return fmt.Errorf("%w, as %s; %s takes no further part", ErrRemoved, source, m.config.Path)
}

// watchStanding stops a node that has been removed, and has one that joins claim its place.
func (m *Members) watchStanding(ctx context.Context) {
	self, remindAt := m.config.Replica, time.Now().Add(firstReminder+claimLife)
	for {
		m.registry.storeHistory()
		membership, changed := m.raft.Membership()
		m.storeRemovals(membership)
		pause := inquiryInterval
		switch {
		case membership.Removed[self]:
			dial.Pause(ctx, removalGrace)
			m.raft.Fail(m.removed("its log shows"))
			return
		case m.raft.LeaderInTouch() != 0, membership.IsOnlyVoter(self):
		default:
			uninvited := m.inquireOfAll(ctx)
			if !membership.Has(self) && !uninvited {
				pause = claimInterval
			} else if !membership.Has(self) && time.Now().After(remindAt) {
				remindAt = time.Now().Add(reminderInterval)
				m.config.Logger.Warn(`this node waits to join, and its invitation has been withdrawn or taken by another; see "lockstep member list"`)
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
func (m *Members) inquireOfAll(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, claimLife/2)
	defer cancel()
	self, roster := m.config.Replica, m.config.Roster
	q := inquiry{ClusterID: m.config.Cluster.Incarnation}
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
			s := inquire(ctx, m.config.Network, Contact{Member: member, Address: address.Peer}, q)
			if s.From == 0 || m.hasOtherDirectory(s.From, s.Directory) {
				return
			}
			if s.Removed {
				m.raft.Fail(m.removed(fmt.Sprintf("member %d says", member)))
			}
			if s.Leads && s.Addresses == nil {
				uninvited.Store(true)
			}
			m.removals.hear(member, s)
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

// hasOtherDirectory reports whether a replica is on record with another directory, and so is not to be believed.
func (m *Members) hasOtherDirectory(peer ids.Replica, directory ids.Directory) bool {
	known := m.registry.record().Peers[peer].Directory
	return known != 0 && known != directory
}
