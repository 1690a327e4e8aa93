package members

import (
	"slices"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/ids"
)

// Vote is a vote, or a pre-vote, that has been granted to this member.
type Vote struct {
	From    ids.Replica
	Term    lockstep.Term
	PreVote bool
	// InDoubt says that the voter was.
	InDoubt bool
}

// Elections decides, for one run of one member, which votes Raft may count and which leader it may follow.
// It is pure, and the zero value is ready.
type Elections struct {
	// terms has each peer's, as of its first connection in this run.
	terms           map[ids.Replica]lockstep.Term
	preVotes, votes election
	// next and self are from Expect.
	next *Membership
	self ids.Replica
}

// Expect takes the membership that the log would give if all of it were committed. It may well be, unknown to this member,
// and later entries may have been committed among those voters. So votes in doubt must be safe among them too.
func (e *Elections) Expect(self ids.Replica, next Membership) { e.self, e.next = self, &next }

// Met takes the term in a peer's handshake, once that has passed.
func (e *Elections) Met(peer ids.Replica, term lockstep.Term) {
	if e.terms == nil {
		e.terms = map[ids.Replica]lockstep.Term{}
	}
	if _, met := e.terms[peer]; !met {
		e.terms[peer] = term
	}
}

// AskedForPreVote forgets the voter's last answer. Every round of pre-votes is for the same term, so the term
// does not tell an old answer from a new one.
func (e *Elections) AskedForPreVote(voter ids.Replica) { e.preVotes.forget(voter) }

// Count takes a vote, and returns those that Raft may now see. The others are held until they are safe.
func (e *Elections) Count(vote Vote, m Membership, selfInDoubt bool) (safe []Vote) {
	count := &e.votes
	if vote.PreVote {
		count = &e.preVotes
	}
	if m.Votes[vote.From] || (e.next != nil && e.next.Votes[vote.From]) {
		count.grant(vote.Term, vote.From, vote.InDoubt)
	}
	switch {
	case count.term == vote.Term && e.areSafe(count, m, selfInDoubt):
		safe, count.held = append(count.held, vote), nil
	case !selfInDoubt && !vote.InDoubt:
		safe = append(safe, vote)
	case count.term == vote.Term:
		count.held = append(count.held, vote)
	}
	return safe
}

func (e *Elections) areSafe(count *election, m Membership, selfInDoubt bool) bool {
	// Until Expect has named this member, it counts as the voter that a candidate is.
	return count.isSafe(m, e.self == 0 || m.Votes[e.self], selfInDoubt) &&
		(e.next == nil || count.isSafe(*e.next, e.next.Votes[e.self], selfInDoubt))
}

// MayFollow reports whether a member that is in doubt may follow the leader of a term. One that is sure always may.
func (e *Elections) MayFollow(term lockstep.Term, self ids.Replica, m Membership) bool {
	var heard []lockstep.Term
	for peer, theirs := range e.terms {
		if m.Votes[peer] {
			heard = append(heard, theirs)
		}
	}
	return !m.Votes[self] || mayFollow(term, m.Voters(), heard)
}

// overlapSize is how many of some voters it takes to include one of every majority.
func overlapSize(voters int) int { return voters - (voters/2 + 1) + 1 }

// election is a candidate's count of the votes that it has been granted in one term. The zero value has none.
type election struct {
	term lockstep.Term
	// inDoubt has each voter that has granted one.
	inDoubt map[ids.Replica]bool
	// held has the votes that Raft has not been shown, since they could elect the candidate unsafely.
	held []Vote
}

// grant adds a vote. One of a later term starts the count afresh.
func (e *election) grant(term lockstep.Term, from ids.Replica, inDoubt bool) {
	if term > e.term {
		e.term, e.inDoubt, e.held = term, map[ids.Replica]bool{}, nil
	}
	if term == e.term {
		e.inDoubt[from] = inDoubt
	}
}

// forget is for a voter that is asked again.
func (e *election) forget(voter ids.Replica) {
	delete(e.inDoubt, voter)
	e.held = slices.DeleteFunc(e.held, func(vote Vote) bool { return vote.From == voter })
}

// isSafe reports whether the votes, with the candidate's own, include a member that still has each committed entry:
// because enough are sure, or because there is one to spare for the one disk that may have been harmed.
// Among three voters that is two who are sure, or all three.
func (e *election) isSafe(m Membership, selfVotes, selfInDoubt bool) bool {
	votes, sure := 0, 0
	add := func(counts, inDoubt bool) {
		if counts {
			votes++
		}
		if counts && !inDoubt {
			sure++
		}
	}
	add(selfVotes, selfInDoubt)
	for voter, inDoubt := range e.inDoubt {
		add(m.Votes[voter], inDoubt)
	}
	return sure >= overlapSize(m.Voters()) || votes >= min(overlapSize(m.Voters())+1, m.Voters())
}

// mayFollow reports whether a voter in doubt may ack the leader of a term. It may have forgotten that it helped to
// elect a later one, so it first needs the terms of enough other voters, as they have been since its start.
func mayFollow(term lockstep.Term, voters int, heard []lockstep.Term) bool {
	for _, theirs := range heard {
		if theirs > term {
			return false
		}
	}
	return len(heard) >= min(overlapSize(voters), voters-1)
}
