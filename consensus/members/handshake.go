package members

import (
	"encoding/binary"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/ids"
)

// Raft is safe only if no member forgets a vote or an ack. One that was wiped, or put back from an older
// copy, has, and cannot know it. So members remember each other: every connection starts with a
// handshake from each end, and from the two both ends reach the same verdicts.

// recentRuns is how many starts a copy may make alone and still be told from the directory that it was taken of.
const recentRuns = 16

// Handshake is what a member says of itself, and of the member that it talks to.
type Handshake struct {
	Directory ids.Directory
	// Confirmed says that a majority of the other founders has recorded Directory. Any two such majorities
	// share a member, who records only one; so no member ever has two confirmed directories.
	// A joiner needs no confirmation, since its replica id is valid for this directory alone.
	Confirmed bool
	// Changed is that of the member's Membership.
	Changed lockstep.Position
	// Run counts the starts on this directory. Tags has a random number for each of the latest, newest first.
	Run  uint64
	Tags [recentRuns]uint64
	// You is the sender's record of the receiver.
	You PeerRecord
	// Term is the member's present one, and Committed the last entry that it knows to be. History is not yet durable.
	Term      lockstep.Term
	Committed Point
	History   History
}

// HandshakeBytes is how much each end writes between the transport's greeting and its frames.
func HandshakeBytes() int { return binary.Size(Handshake{}) }

// PeerRecord is what one member remembers of another. It is zero until they have met.
type PeerRecord struct {
	Directory ids.Directory `json:"directory"`
	Confirmed bool          `json:"confirmed"`
	Run       uint64        `json:"run"`
	Tag       uint64        `json:"tag"`
}

// verdict is how a member's handshake compares with a peer's record of it.
type verdict int

const (
	genuine verdict = iota
	otherDirectory
	olderCopy
)

func (p PeerRecord) judge(h Handshake) verdict {
	switch {
	case p.Directory == 0:
		return genuine
	case p.Directory != h.Directory && h.Confirmed && !p.Confirmed:
		// What was recorded first was a wiped directory's attempt, which the others refused.
		return genuine
	case p.Directory != h.Directory:
		return otherDirectory
	case h.Run < p.Run, p.Run > 0 && h.Run-p.Run < recentRuns && h.Tags[h.Run-p.Run] != p.Tag:
		return olderCopy
	}
	return genuine
}

// after is what is remembered once a handshake has been judged genuine.
func (p PeerRecord) after(h Handshake) PeerRecord {
	return PeerRecord{Directory: h.Directory, Confirmed: h.Confirmed || p.Confirmed, Run: h.Run, Tag: h.Tags[0]}
}
