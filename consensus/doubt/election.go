package doubt

import "github.com/lockstep-rsm/lockstep/internal/ids"

// witnesses is how many of some voters it takes to include one of every majority.
func witnesses(voters int) int { return voters - (voters/2 + 1) + 1 }

// Election is a candidate's count of the votes that it has been granted in one term. The zero value has none.
type Election struct {
	term ids.Term
	// inDoubt has each voter that has granted one.
	inDoubt map[ids.Replica]bool
}

// Grant adds a vote. It reports whether that is of a later term, which starts the count afresh.
func (e *Election) Grant(term ids.Term, from ids.Replica, inDoubt bool) (fresh bool) {
	if fresh = term > e.term; fresh {
		e.term, e.inDoubt = term, map[ids.Replica]bool{}
	}
	if term == e.term {
		e.inDoubt[from] = inDoubt
	}
	return fresh
}

// Term is the one whose votes are counted.
func (e *Election) Term() ids.Term { return e.term }

// Forget is for a voter that is asked again.
func (e *Election) Forget(voter ids.Replica) { delete(e.inDoubt, voter) }

// IsSafe reports whether the votes, with the candidate's own, include a member that still has each committed entry:
// because enough are sure, or because there is one to spare for the one disk that may have been harmed.
// Among three voters that is two who are sure, or all three.
func (e *Election) IsSafe(voters int, selfInDoubt bool) bool {
	all, sure := len(e.inDoubt)+1, 0
	if !selfInDoubt {
		sure++
	}
	for _, inDoubt := range e.inDoubt {
		if !inDoubt {
			sure++
		}
	}
	return sure >= witnesses(voters) || all >= min(witnesses(voters)+1, voters)
}

// MayFollow reports whether a voter in doubt may ack the leader of a term. It may have forgotten that it helped to
// elect a later one, so it first needs the terms of enough other voters, as they have been since its start.
func MayFollow(term ids.Term, voters int, heard []ids.Term) bool {
	for _, theirs := range heard {
		if theirs > term {
			return false
		}
	}
	return len(heard) >= min(witnesses(voters), voters-1)
}
