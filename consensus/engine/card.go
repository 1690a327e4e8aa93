package engine

import (
	"encoding/binary"

	"github.com/lockstep-rsm/lockstep/consensus/doubt"
	"github.com/lockstep-rsm/lockstep/internal/ids"
)

// Raft is safe only if no member forgets a vote or an ack. One that was wiped, or put back from an older
// copy, has, and cannot know it. So members remember each other: every connection starts with an
// exchange of cards, and from the two cards both ends reach the same verdicts.

// recentRuns is how many starts a copy may make alone and still be told from the directory that it was taken of.
const recentRuns = 16

// card is what a member says of itself, and of the member that it talks to.
type card struct {
	Directory ids.Directory
	// Confirmed says that a majority of the other founders has recorded Directory. Any two such majorities
	// share a member, who records only one; so no member ever has two confirmed directories.
	// A joiner needs nobody's word: its replica id is good for this directory alone.
	Confirmed bool
	// Changed is that of the member's Membership.
	Changed ids.Position
	// Run counts the starts on this directory. Tags has a random number for each of the latest, newest first.
	Run  uint64
	Tags [recentRuns]uint64
	You  acquaintance
	// Term is the member's present one, and Committed the last entry that it knows to be. History is not yet durable.
	Term      ids.Term
	Committed doubt.Point
	History   doubt.History
}

// CardBytes is how much each end writes between the transport's handshake and its frames.
func CardBytes() int { return binary.Size(card{}) }

// acquaintance is what one member remembers of another. It is zero until they have met.
type acquaintance struct {
	Directory ids.Directory `json:"directory"`
	Confirmed bool          `json:"confirmed"`
	Run       uint64        `json:"run"`
	Tag       uint64        `json:"tag"`
}

type verdict int

const (
	genuine verdict = iota
	otherDirectory
	olderCopy
)

func (a acquaintance) judge(c card) verdict {
	switch {
	case a.Directory == 0:
		return genuine
	case a.Directory != c.Directory && c.Confirmed && !a.Confirmed:
		// What was recorded first was a wiped directory's attempt, which the others refused.
		return genuine
	case a.Directory != c.Directory:
		return otherDirectory
	case c.Run < a.Run, a.Run > 0 && c.Run-a.Run < recentRuns && c.Tags[c.Run-a.Run] != a.Tag:
		return olderCopy
	}
	return genuine
}

// after is what is remembered once a card has been judged genuine.
func (a acquaintance) after(c card) acquaintance {
	return acquaintance{Directory: c.Directory, Confirmed: c.Confirmed || a.Confirmed, Run: c.Run, Tag: c.Tags[0]}
}
