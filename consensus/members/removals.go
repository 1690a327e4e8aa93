package members

import (
	"slices"
	"sync"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/store"
)

const removalsKey = "removed-members"

// removals is what a member knows of removed members, beyond its membership.
type removals struct {
	// stored is as the store has it. It belongs to watchStanding.
	stored []lockstep.MemberID

	mu sync.Mutex
	// heard has each member's latest answer to an inquiry.
	heard map[lockstep.MemberID]Standing
}

func (r *removals) hear(from lockstep.MemberID, s Standing) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.heard == nil {
		r.heard = map[lockstep.MemberID]Standing{}
	}
	r.heard[from] = s
}

// isRemoved takes no removed member's word, whenever that was given.
func (r *removals) isRemoved(id lockstep.MemberID, membership Membership) bool {
	removed := membership.removedMembers()
	if !slices.Contains(removed, id) {
		return false
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for from, s := range r.heard {
		if _, back := s.Addresses[id]; back && s.Changed > membership.Changed && !slices.Contains(removed, from) {
			return false
		}
	}
	return true
}

// IsRemoved reports whether a member has been removed, and not invited again. Its certificate then counts for nothing.
//
// An id may have come back while this member was away, and may even lead. This member then hears no leader, and asks
// the others. Their word holds until its own log has got as far.
//
// A joiner goes by no removal until its log has reached its own arrival. The member that sends it that log may have been
// removed in it, and have come back further on.
func (m *Members) IsRemoved(id lockstep.MemberID) bool {
	membership := m.membership()
	return membership.Has(m.config.Replica) && m.removals.isRemoved(id, membership)
}

// storeRemovals writes only if there is something new. Like IsRemoved, it leaves out what a joiner replays.
func (m *Members) storeRemovals(membership Membership) {
	removed := membership.removedMembers()
	if !membership.Has(m.config.Replica) || slices.Equal(removed, m.removals.stored) {
		return
	}
	m.removals.stored = removed
	if err := m.config.Store.Put(removalsKey, removed); err != nil {
		m.raft.Fail(err)
	}
}

// StoredRemovals is for a node that asks where it stands before Raft runs. It must not believe these members.
func StoredRemovals(s *store.Store) (removed []lockstep.MemberID, err error) {
	_, err = s.Get(removalsKey, &removed)
	return removed, err
}
