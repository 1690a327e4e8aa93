package history

import "github.com/lockstep-rsm/lockstep"

// Span is the time from one reading of Now to a later one.
type Span struct{ From, To int64 }

// Watched is the part of a run in which clients must be served: from the first answer until they have finished.
type Watched struct {
	Span
	Members []lockstep.MemberID
}

// Settled is a pause between faults that lasted until clients had what they were waiting for as it began.
type Settled struct{ Span }

// Ran is one run of a member's node: from the end of its start until it was killed, was told to stop or stopped.
type Ran struct {
	Span
	Member lockstep.MemberID
}

// Impaired is what a fault, or the machine, has taken away for a time.
type Impaired struct {
	Span
	Cause string
	// Unfit members are frozen, sick or wrong, or may be no voters.
	Unfit []lockstep.MemberID `json:",omitzero"`
	// InDoubt members may have lost their last writes.
	InDoubt []lockstep.MemberID `json:",omitzero"`
	// Links are down or slow, from the first party to the second. Party 0 is the clients.
	Links [][2]lockstep.MemberID `json:",omitzero"`
	// Crowd names a group of clients that is frozen.
	Crowd string `json:",omitzero"`
	// Suspended says that the cluster takes no messages. It still serves reads.
	Suspended bool `json:",omitzero"`
}
