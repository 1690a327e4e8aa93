package core

import (
	"github.com/lockstep-rsm/lockstep"
)

// RaftState sums up what Raft has said since the node started. Only the latest matters.
type RaftState struct {
	Term lockstep.Term
	// Leader is 0 if none is known.
	Leader lockstep.MemberID
	// Elections counts the terms in which this process has seen a leader.
	Elections uint64
	// firstLed and lastLed are the first and the latest of those terms.
	firstLed, lastLed lockstep.Term

	// BatchTerm and batchNumber name the batch that was committed last. It need not pass the fence; it only paces
	// the sequencer.
	BatchTerm   lockstep.Term
	batchNumber uint64

	// installs counts the times that the log was given a new start, the last of them at image.
	installs uint64
	image    lockstep.Position
}

// SetLeader takes a new term, or a new leader. Word of an earlier term may come late, and is ignored.
func (s *RaftState) SetLeader(term lockstep.Term, leader lockstep.MemberID) {
	if term < s.Term {
		return
	}
	s.Term, s.Leader = term, leader
	if leader == 0 || term <= s.lastLed {
		return
	}
	if s.firstLed == 0 {
		s.firstLed = term
	}
	s.Elections, s.lastLed = s.Elections+1, term
}

// Commit takes the term and the number in a batch that has been committed.
func (s *RaftState) Commit(term lockstep.Term, number uint64) {
	if term > s.BatchTerm || (term == s.BatchTerm && number > s.batchNumber) {
		s.BatchTerm, s.batchNumber = term, number
	}
}

// Install says that the log goes on from an image: at the start, and whenever the leader has sent a snapshot.
func (s *RaftState) Install(image lockstep.Position) {
	s.installs++
	s.image = image
}
