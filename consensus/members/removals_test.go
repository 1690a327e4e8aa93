package members

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/ids"
)

func TestAMemberIsRemovedUntilItsOwnLogOrAnotherMemberSaysOtherwise(t *testing.T) {
	var r removals
	founded := FoundedBy([]lockstep.MemberID{1, 2, 3})
	removed := founded.After(10, Change{Step: Remove, Replica: 3})
	invited := removed.After(20, Change{Step: AddNonVoter, Replica: ids.Replica(3).Invitation(false), Planned: 10})
	assert.False(t, r.isRemoved(3, founded))
	assert.True(t, r.isRemoved(3, removed))
	assert.False(t, r.isRemoved(3, invited))
	assert.False(t, r.isRemoved(4, removed), "it may have joined meanwhile")

	all := map[lockstep.MemberID]Address{1: {}, 2: {}, 3: {}}
	r.hear(3, Standing{Changed: 99, Addresses: all})
	assert.True(t, r.isRemoved(3, removed), "its own word")
	r.hear(2, Standing{Changed: 3, Addresses: all})
	assert.True(t, r.isRemoved(3, removed), "the word of one that is behind")
	r.hear(2, Standing{Changed: 30, Addresses: all})
	assert.False(t, r.isRemoved(3, removed))
	withdrawn := invited.After(40, Change{Step: Remove, Replica: ids.Replica(3).Invitation(false), Planned: 20})
	assert.True(t, r.isRemoved(3, withdrawn))
}

// replayed is an engine whose log has got as far as a membership.
type replayed struct {
	Raft
	membership Membership
}

func (r replayed) Membership() (Membership, <-chan struct{}) { return r.membership, nil }

// Member 2 has come back, and is the only one that can send the joiner the rest of the log.
func TestAJoinerDoesNotGoByRemovalsFromBeforeItsTime(t *testing.T) {
	past := FoundedBy([]lockstep.MemberID{1, 2}).After(10, Change{Step: Remove, Replica: 2})
	joiner := Members{config: Config{Identity: Identity{Replica: 3}}, raft: replayed{membership: past}}
	assert.False(t, joiner.IsRemoved(2))
	past.Votes[3] = false
	assert.True(t, joiner.IsRemoved(2), "it is in, and 2 has not come back")
}
