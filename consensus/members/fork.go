package members

import (
	"fmt"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/log"
)

// Histories fork if a leader is elected without committed entries: because an operator has accepted a loss, or after
// more damage than can be detected. Raft would splice the two. Instead the member that has the branch which was given
// up stops for good.

// Log is what the rules read of a member's log. A *log.Log answers all of it from memory.
type Log interface {
	State() log.State
	Range() (first, last lockstep.Position)
	CommitPosition() lockstep.Position
	Marker() log.Marker
	Header(lockstep.Position) (log.Entry, bool)
}

// lastCommitted is zero if the log no longer holds that entry.
func lastCommitted(l Log) Point {
	position, marker := l.CommitPosition(), l.Marker()
	if position <= marker.Index {
		// A restored log has another cluster's terms up to here.
		return Point{Term: marker.Term, Position: marker.Index}
	}
	entry, _ := l.Header(position)
	return Point{Term: entry.Term, Position: entry.Index}
}

// CheckHeartbeat bans a member that has forgotten an ack. The commit position in a heartbeat is one that its receiver
// has acked in that term. The term and the entry were durable before the ack, and a committed entry is never superseded.
func CheckHeartbeat(l Log, leader ids.Replica, term lockstep.Term, commit lockstep.Position) *Ban {
	_, last := l.Range()
	if commit == 0 || (commit <= last && term <= l.State().Term) {
		return nil
	}
	return &Ban{Proof: fmt.Sprintf("the leader of term %d, member %d, has its ack for entry %d", term, leader.Member(), commit)}
}

// CheckEntry bans a member one of whose committed entries the latest leader lacks. It takes the leader's entry at a
// position that this member has committed. If that one is the same in both logs, so are all before it.
func CheckEntry(l Log, leader ids.Replica, theirs Point) *Ban {
	mine, held := l.Header(theirs.Position)
	if !held || mine.Term == theirs.Term || mine.Index <= l.Marker().Index {
		return nil
	}
	return &Ban{Forked: true, Proof: fmt.Sprintf("its entry %d is of term %d, and that of the leader, member %d, is of term %d",
		mine.Index, mine.Term, leader.Member(), theirs.Term)}
}
