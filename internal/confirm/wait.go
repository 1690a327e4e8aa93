package confirm

import (
	"fmt"
	"slices"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/ids"
)

// Wait is why a replica's output has not been released. It is zero if all has.
type Wait struct {
	// Position is the first entry that waits.
	Position lockstep.Position
	// Absent is the other voters that have not voted there.
	Absent []lockstep.MemberID
	// Disputed is the first entry at which votes differ and none has a majority, or 0.
	Disputed lockstep.Position
}

// Wait describes the present moment. Under load there is nearly always one, for a fraction of a millisecond.
func (t *Tally) Wait() (w Wait) {
	if t.released == t.output.Last {
		return w
	}
	w.Position, w.Disputed = t.released+1, t.contradicted
	for _, voter := range t.voters {
		votes := t.votesOf(voter)
		if voter != t.self && votes.Last < w.Position {
			w.Absent = append(w.Absent, voter.Member())
		}
		if _, differ := t.output.compare(votes); differ > t.confirmed && (w.Disputed == 0 || differ < w.Disputed) {
			w.Disputed = differ
		}
	}
	slices.Sort(w.Absent)
	return w
}

func (w Wait) String() string {
	text := fmt.Sprintf("no majority has computed the output at position %d yet", w.Position)
	if w.Disputed != 0 {
		text = fmt.Sprintf("the replicas differ in their output at position %d, from each other or from their earlier runs, and no majority agrees: "+
			"the service is not deterministic, or the builds differ", w.Disputed)
	}
	if len(w.Absent) > 0 {
		text += "; it waits for " + ids.Members(w.Absent)
	}
	return text
}
