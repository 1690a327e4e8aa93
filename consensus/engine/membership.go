package engine

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"

	"github.com/lni/dragonboat/v4"
	pb "github.com/lni/dragonboat/v4/raftpb"

	"github.com/lockstep-rsm/lockstep/internal/disk"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/log"
)

// Membership is who is in Raft, by the entries that this node knows to be committed. It is never changed in place.
//
// Dragonboat tells its own only through a quorum. So the engine works it out from the same snapshot and
// entries, by the same rules.
type Membership struct {
	// Changed is the position of the latest change.
	Changed ids.Position
	// Votes has every replica and invitation, and whether it votes. A member has one of each at most.
	Votes   map[ids.Replica]bool
	Removed map[ids.Replica]bool
}

// Of returns a member's replica and its invitation. Either may be 0.
func (m Membership) Of(member ids.Member) (replica, invitation ids.Replica) {
	for r := range m.Votes {
		switch {
		case r.Member() != member:
		case r.IsInvitation():
			invitation = r
		default:
			replica = r
		}
	}
	return replica, invitation
}

// Has reports whether a replica is in.
func (m Membership) Has(r ids.Replica) bool {
	_, in := m.Votes[r]
	return in
}

// Voters counts them.
func (m Membership) Voters() (count int) {
	for _, votes := range m.Votes {
		if votes {
			count++
		}
	}
	return count
}

func foundedBy(founders []ids.Member) Membership {
	m := Membership{Votes: map[ids.Replica]bool{}, Removed: map[ids.Replica]bool{}}
	for _, member := range founders {
		m.Votes[ids.Replica(member)] = true
	}
	return m
}

func membershipIn(s *pb.Snapshot) Membership {
	m := foundedBy(nil)
	m.Changed = ids.Position(s.Membership.ConfigChangeId)
	for r := range s.Membership.Addresses {
		m.Votes[ids.Replica(r)] = true
	}
	for r := range s.Membership.NonVotings {
		m.Votes[ids.Replica(r)] = false
	}
	for r := range s.Membership.Removed {
		m.Removed[ids.Replica(r)] = true
	}
	return m
}

// after follows handleConfigChange in dragonboat's internal/rsm, for the changes that Change can propose.
func (m Membership) after(position ids.Position, command []byte) Membership {
	var change pb.ConfigChange
	pb.MustUnmarshal(&change, command) // the transport has checked it
	r, removes := ids.Replica(change.ReplicaID), change.Type == pb.RemoveNode
	switch {
	case position <= m.Changed:
		return m
	case change.Initialize:
	case ids.Position(change.ConfigChangeId) != m.Changed,
		!removes && (m.Removed[r] || m.Votes[r]),
		change.Type == pb.AddNonVoting && m.Has(r),
		removes && m.Votes[r] && m.Voters() == 1:
		return m
	}
	next := Membership{Changed: position, Votes: maps.Clone(m.Votes), Removed: maps.Clone(m.Removed)}
	if next.Votes[r] = change.Type == pb.AddNode; removes {
		delete(next.Votes, r)
		next.Removed[r] = true
	}
	return next
}

// members holds the engine's Membership, which only the start and then Raft's step goroutine set.
type members struct {
	mu      sync.Mutex
	now     Membership
	changed chan struct{}
}

// Membership also returns a channel that is closed at the next change.
func (e *Engine) Membership() (Membership, <-chan struct{}) {
	e.members.mu.Lock()
	defer e.members.mu.Unlock()
	return e.members.now, e.members.changed
}

func (e *Engine) membership() Membership {
	m, _ := e.Membership()
	return m
}

func (e *Engine) setMembership(m Membership) {
	// A joiner passes through the past, in which its id may have been another replica's.
	votes := map[ids.Member]bool{}
	for r, voter := range m.Votes {
		if !r.IsInvitation() {
			votes[r.Member()] = voter
		}
	}
	votes[e.replica().Member()] = m.Votes[e.replica()]
	e.members.mu.Lock()
	defer e.members.mu.Unlock()
	if e.members.changed != nil {
		close(e.members.changed)
	}
	e.members.now, e.members.changed = m, make(chan struct{})
	e.config.Transport.Roster.SetMembership(votes)
}

// loadMembership needs a log that joins the snapshot.
func (e *Engine) loadMembership(s *pb.Snapshot) error {
	m, err := storedMembership(e.config.Log, e.config.Founders, s)
	if err == nil {
		e.setMembership(m)
	}
	return err
}

// MembershipOf is that of a stopped node. It is settled unless the log has a change that may or may not be committed.
func MembershipOf(entries *log.Log, founders []ids.Member) (m Membership, settled bool, err error) {
	var s pb.Snapshot
	if err := s.Unmarshal(entries.Marker().Data); err != nil {
		return m, false, err
	}
	_, last := entries.Range()
	settled = true
	for i := entries.State().Commit + 1; i <= last && settled; i++ {
		header, _ := entries.Header(i)
		settled = !isChange(header)
	}
	m, err = storedMembership(entries, founders, &s)
	return m, settled, err
}

func storedMembership(entries *log.Log, founders []ids.Member, s *pb.Snapshot) (Membership, error) {
	m := foundedBy(founders)
	if s.Index > 0 {
		m = membershipIn(s)
	}
	for i, commit := ids.Position(s.Index)+1, entries.State().Commit; i <= commit; i++ {
		if header, _ := entries.Header(i); !isChange(header) {
			continue
		}
		change, err := entries.Entries(i, i+1, 0)
		if err != nil {
			return m, disk.Failedf("reading a change of members: %w", err)
		}
		m = m.after(i, change[0].Data)
	}
	return m, nil
}

func isChange(e log.Entry) bool { return pb.EntryType(e.Type) == pb.ConfigChangeEntry }

// followMembership takes a step that is durable.
func (e *Engine) followMembership(u *pb.Update) {
	if u.Snapshot.Index > 0 {
		e.setMembership(membershipIn(&u.Snapshot))
	}
	for i := range u.CommittedEntries {
		if entry := &u.CommittedEntries[i]; entry.Type == pb.ConfigChangeEntry {
			e.setMembership(e.membership().after(ids.Position(entry.Index), entry.Cmd))
		}
	}
}

// Step is one kind of change.
type Step int

// The steps. An invitation is added as any other non-voter is.
const (
	AddNonVoter Step = iota + 1
	Promote
	Remove
)

// Change proposes a step, which counts only if the membership is still the one that it was planned on. It
// returns nil once the membership has moved on, for whatever reason. After an error the step may yet count.
func (e *Engine) Change(ctx context.Context, planned Membership, step Step, r ids.Replica) (err error) {
	now, changed := e.Membership()
	if now.Changed != planned.Changed {
		return nil
	}
	var request *dragonboat.RequestState
	target, order, timeout := hostID(e.config.Transport.Cluster, r), uint64(planned.Changed), 4*e.config.ElectionTimeout
	switch step {
	case AddNonVoter:
		request, err = e.host.RequestAddNonVoting(shard, uint64(r), target, order, timeout)
	case Promote:
		request, err = e.host.RequestAddReplica(shard, uint64(r), target, order, timeout)
	case Remove:
		request, err = e.host.RequestDeleteReplica(shard, uint64(r), order, timeout)
	}
	if err != nil {
		return fmt.Errorf("proposing a change of members: %w", err)
	}
	// Raft takes no further change until it has applied this one, which may be before or after it is durable here.
	select {
	case result := <-request.ResultC():
		if !result.Completed() && !result.Rejected() {
			return errors.New("a change of members was dropped, or is not committed yet")
		} else if result.Rejected() && e.membership().Changed == planned.Changed {
			return errors.New("a change of members was rejected")
		}
	case <-ctx.Done():
		return ctx.Err()
	}
	select {
	case <-changed:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
