package changes

import (
	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/members"
)

// Standings has the part of each member, and of each that is invited.
func Standings(membership members.Membership) map[lockstep.MemberID]lockstep.Standing {
	standings := map[lockstep.MemberID]lockstep.Standing{}
	for _, id := range listed(membership) {
		replica, _ := membership.Of(id)
		standings[id] = standingOf(membership, replica)
	}
	return standings
}
