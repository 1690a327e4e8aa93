package engine

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/lni/dragonboat/v4"
	pb "github.com/lni/dragonboat/v4/raftpb"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/members"
	"github.com/lockstep-rsm/lockstep/internal/disk"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/log"
)

// Dragonboat tells its membership only through a quorum. So the engine works it out from the same snapshot and
// entries, by the same rules: members.Membership.After follows handleConfigChange in dragonboat's internal/rsm.

func membershipIn(s *pb.Snapshot) members.Membership {
	m := members.FoundedBy(nil)
	m.Changed = lockstep.Position(s.Membership.ConfigChangeId)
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

// changeOf decodes an entry that the transport has checked.
func changeOf(command []byte) members.Change {
	var c pb.ConfigChange
	pb.MustUnmarshal(&c, command)
	change := members.Change{Step: members.AddNonVoter, Replica: ids.Replica(c.ReplicaID), Planned: lockstep.Position(c.ConfigChangeId), Founding: c.Initialize}
	switch c.Type {
	case pb.AddNode:
		change.Step = members.Promote
	case pb.RemoveNode:
		change.Step = members.Remove
	}
	return change
}

// membershipTracker holds the membership, which only the start and then Raft's step goroutine set.
type membershipTracker struct {
	guard Guard

	mu      sync.Mutex
	now     members.Membership
	changed chan struct{}
}

func (t *membershipTracker) get() (members.Membership, <-chan struct{}) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.now, t.changed
}

// set tells the guard before anyone can read the new membership.
func (t *membershipTracker) set(m members.Membership) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.changed != nil {
		close(t.changed)
	}
	t.now, t.changed = m, make(chan struct{})
	t.guard.MembershipChanged(m)
}

// follow takes a step that is durable.
func (t *membershipTracker) follow(u *pb.Update) {
	if u.Snapshot.Index > 0 {
		t.set(membershipIn(&u.Snapshot))
	}
	for i := range u.CommittedEntries {
		if entry := &u.CommittedEntries[i]; entry.Type == pb.ConfigChangeEntry {
			before, _ := t.get()
			t.set(before.After(lockstep.Position(entry.Index), changeOf(entry.Cmd)))
		}
	}
}

// Membership also returns a channel that is closed at the next change.
func (e *Engine) Membership() (members.Membership, <-chan struct{}) { return e.membership.get() }

// HoldsChange reports whether the log has a change of members at a position, committed or not.
func (e *Engine) HoldsChange(position lockstep.Position) bool {
	entry, _ := e.config.Log.Header(position)
	return isChange(entry)
}

// MembershipAtLogEnd is what the membership would be if all of the log were committed.
func (e *Engine) MembershipAtLogEnd() (members.Membership, error) { return e.db.membershipAtLogEnd() }

func (db *logDB) membershipAtLogEnd() (members.Membership, error) {
	commit := db.log.State().Commit
	m, _ := db.membership.get()
	_, last := db.log.Range()
	return withChanges(m, db.log, commit+1, last)
}

// MembershipOf is that of a stopped node. It is settled unless the log has a change that may or may not be committed.
func MembershipOf(entries *log.Log, founders []lockstep.MemberID) (m members.Membership, settled bool, err error) {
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

func storedMembership(entries *log.Log, founders []lockstep.MemberID, s *pb.Snapshot) (members.Membership, error) {
	m := members.FoundedBy(founders)
	if s.Index > 0 {
		m = membershipIn(s)
	}
	return withChanges(m, entries, lockstep.Position(s.Index)+1, entries.State().Commit)
}

// withChanges applies those among some entries.
func withChanges(m members.Membership, entries *log.Log, first, last lockstep.Position) (members.Membership, error) {
	for i := first; i <= last; i++ {
		if header, _ := entries.Header(i); !isChange(header) {
			continue
		}
		change, err := entries.Entries(i, i+1, 0)
		if err != nil {
			return m, disk.Failedf("reading a change of members: %w", err)
		}
		// The log of a running member may have changed since the look at the header.
		if len(change) == 1 && isChange(change[0]) {
			m = m.After(i, changeOf(change[0].Data))
		}
	}
	return m, nil
}

func isChange(e log.Entry) bool { return pb.EntryType(e.Type) == pb.ConfigChangeEntry }

// Change proposes a step, which counts only if the membership is still the one that it was planned on. It
// returns nil once the membership has moved on, for whatever reason. After an error the step may yet count.
func (e *Engine) Change(ctx context.Context, planned members.Membership, step members.Step, r ids.Replica) (err error) {
	now, changed := e.Membership()
	if now.Changed != planned.Changed {
		return nil
	}
	var request *dragonboat.RequestState
	target, order, timeout := hostID(e.config.Cluster, r), uint64(planned.Changed), 4*e.config.ElectionTimeout
	switch step {
	case members.AddNonVoter:
		request, err = e.host.RequestAddNonVoting(shard, uint64(r), target, order, timeout)
	case members.Promote:
		request, err = e.host.RequestAddReplica(shard, uint64(r), target, order, timeout)
	case members.Remove:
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
		}
		if latest, _ := e.Membership(); result.Rejected() && latest.Changed == planned.Changed {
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
