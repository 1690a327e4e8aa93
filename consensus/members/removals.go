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
	// heardAt is the Changed of the latest membership that another member has told of, and heard has its members.
	heardAt lockstep.Position
	heard   map[lockstep.MemberID]Address
}

func (r *removals) hear(s Standing) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if s.Addresses != nil && s.Changed > r.heardAt {
		r.heardAt, r.heard = s.Changed, s.Addresses
	}
}

// IsRemoved reports whether a member has been removed, and not invited again. Its certificate then counts for nothing.
//
// An id may have come back while this member was away, and may even lead. This member then hears no leader, and asks
// the others. Their word holds until its own log has got as far.
func (m *Members) IsRemoved(id lockstep.MemberID) bool {
	membership := m.membership()
	if !slices.Contains(membership.removedMembers(), id) {
		return false
	}
	r := &m.removals
	r.mu.Lock()
	defer r.mu.Unlock()
	_, back := r.heard[id]
	return !back || r.heardAt <= membership.Changed
}

// storeRemovals writes only if there is something new.
func (m *Members) storeRemovals(membership Membership) {
	removed := membership.removedMembers()
	if slices.Equal(removed, m.removals.stored) {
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
