package wire

import (
	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/ids"
)

// The commands on members. The leader answers them all: the first with a Membership, and the others, which take
// MemberArgs, with an Applied.
const (
	CommandMembers       = "members"
	CommandAddMember     = "add-member"
	CommandRemoveMember  = "remove-member"
	CommandPromoteMember = "promote-member"
	CommandReplaceMember = "replace-member"
)

// MemberArgs names the member that a command is for.
type MemberArgs struct {
	ID lockstep.MemberID `json:"id"`
	// NonVoter is for adding one that is not to be promoted.
	NonVoter bool `json:"non_voter,omitempty"`
	// Replica is the one to replace, so that a request which is repeated does not replace its replacement.
	Replica ids.Replica `json:"replica,omitempty,string"`
}
