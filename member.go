package lockstep

// MemberID names a member within its cluster. Ids start at 1, and 0 stands for none.
type MemberID uint64

// Standing is a member's part in the cluster.
type Standing string

// The standings.
const (
	// StandingInvited is a member that has been added, and whose node has not come yet.
	StandingInvited Standing = "invited"
	// StandingJoining is a non-voter that the leader promotes once it has caught up.
	StandingJoining Standing = "joining"
	// StandingNonVoter follows the log, and is promoted only on request.
	StandingNonVoter Standing = "non-voter"
	// StandingVoter counts towards a majority, and may lead.
	StandingVoter Standing = "voter"
)

// Membership is the members as the leader finds them.
type Membership struct {
	// Leader is the member that answered.
	Leader MemberID `json:"leader"`
	// CommitPosition is the last entry that the leader knew to be committed.
	CommitPosition Position `json:"commit_position"`
	// Members is in id order.
	Members []MemberInfo `json:"members"`
}

// MemberInfo is one member in a Membership.
type MemberInfo struct {
	// ID is the member's id.
	ID MemberID `json:"id"`
	// Standing is its part in the cluster.
	Standing Standing `json:"standing"`
	// Invited says that a node is awaited for this id. With any standing but StandingInvited, a replacement is under way.
	Invited bool `json:"invited"`
	// Replica tells the member's data directories apart, so it changes with a replacement. It is 0 until a node has
	// taken the invitation.
	Replica uint64 `json:"replica,string"`
	// Address is where it listens for clients, and PeerAddress for the other members.
	Address     string `json:"address"`
	PeerAddress string `json:"peer_address"`
	// Health is how it is doing.
	Health
}

// Health is what a member has just told the leader.
type Health struct {
	// Reachable says that it answered.
	Reachable bool `json:"reachable"`
	// Follows says that its log had, within a second, all that was committed.
	Follows bool `json:"follows"`
	// CaughtUp says the same of its service.
	CaughtUp bool `json:"caught_up"`
	// AppliedPosition is the last entry that its service has been given.
	AppliedPosition Position `json:"applied_position"`
	// StreamHoles counts the streams of which it has yet to fetch some events.
	StreamHoles int `json:"stream_holes"`
	// Disputed says that it knows of replicas that differ, with no majority for any.
	Disputed bool `json:"disputed,omitempty"`
}

// Handover is a change of leader that was asked for.
type Handover struct {
	// From led before, and To leads now. They are the same if the member that was asked for led already.
	From MemberID `json:"from"`
	To   MemberID `json:"to"`
	// Term is the one in which To leads.
	Term Term `json:"term"`
}
