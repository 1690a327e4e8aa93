package wire

import "github.com/lockstep-rsm/lockstep/internal/ids"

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
	ID ids.Member `json:"id"`
	// NonVoter is for adding one that is not to be promoted.
	NonVoter bool `json:"non_voter,omitempty"`
	// Replica is the one to replace, so that a request which is repeated does not replace its replacement.
	Replica ids.Replica `json:"replica,omitempty,string"`
}

// Standing is a member's part in the cluster.
type Standing string

// The standings. One that is Joining is a non-voter that the leader promotes once it has caught up.
const (
	StandingInvited  Standing = "invited"
	StandingJoining  Standing = "joining"
	StandingNonVoter Standing = "non-voter"
	StandingVoter    Standing = "voter"
)

// Membership is the members as the leader finds them.
type Membership struct {
	Leader         ids.Member   `json:"leader"`
	CommitPosition ids.Position `json:"commit_position"`
	// Members is in id order.
	Members []MemberInfo `json:"members"`
}

// MemberInfo is one of them.
type MemberInfo struct {
	ID       ids.Member `json:"id"`
	Standing Standing   `json:"standing"`
	// Invited says that a node is awaited for this id. With any standing but StandingInvited, a replacement is under way.
	Invited bool `json:"invited"`
	// Replica tells the member's data directories apart. It is 0 until a node has taken the invitation.
	Replica     ids.Replica `json:"replica,string"`
	Address     string      `json:"address"`
	PeerAddress string      `json:"peer_address"`
	Health
}

// Health is what a member has just told the leader.
type Health struct {
	Reachable bool `json:"reachable"`
	// Follows says that its log had, within a second, all that was committed. CaughtUp says as much of its service.
	Follows         bool         `json:"follows"`
	CaughtUp        bool         `json:"caught_up"`
	AppliedPosition ids.Position `json:"applied_position"`
	// StreamHoles counts the streams of which it has yet to fetch some events.
	StreamHoles int `json:"stream_holes"`
	// Disputed says that it knows of replicas that differ, with no majority for any.
	Disputed bool `json:"disputed,omitempty"`
}
