package batch

import (
	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/safeguard"
)

// Fence admits each leader's batches once and in order. Raft alone does not: a deposed leader's
// proposal is forwarded and commits in a later term, and a proposal can be dropped from the middle.
type Fence struct {
	Term lockstep.Term
	Next uint64
}

// Admit says whether a batch counts, in an entry of the given Raft term, and if so moves past it.
func (f *Fence) Admit(entryTerm lockstep.Term, b *Batch) bool {
	opens := b.Number == 0 && b.Term > f.Term
	follows := b.Term == f.Term && b.Number == f.Next
	inTurn := b.Term == entryTerm && (opens || follows)
	if !inTurn && !safeguard.Removed(safeguard.Fence) {
		return false
	}
	*f = Fence{Term: b.Term, Next: b.Number + 1}
	return true
}
