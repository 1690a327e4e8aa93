package engine

import (
	"slices"
	"sync"

	pb "github.com/lni/dragonboat/v4/raftpb"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/log"
)

// commits moves the log's commit position as soon as any goroutine knows of a commit, which is earlier than dragonboat's
// state machine would.
//
// Among exactly three voters it does not wait for Raft at all. An entry is committed once two of them have stored it
// during its own term, and each of the two knows that when it hears that the other has: the leader from an ack, and a
// follower from the leader's announcement. So the follower applies the entry while its ack is on the way.
//
// Only the state machine takes the commit position past one of Raft's own entries. So this never passes a change of
// members that Raft has not applied.
type commits struct {
	log      *log.Log
	observer Observer
	failure  *failure

	mu sync.Mutex
	// term is the stored one. stored has the consecutive entries that were made and stored in it, and are not known to be committed.
	term   uint64
	stored []pb.Entry
	// shared is how far another voter of three has stored the entries of a term, during that term.
	shared point
	// announced is the last entry that this member has announced as a leader. A follower may know it to be committed.
	announced point
}

type point struct{ term, index uint64 }

func (p point) before(other point) bool {
	return p.term < other.term || (p.term == other.term && p.index < other.index)
}

// saved takes the entries of a step that is durable, and its term. If announce is set, it returns the entry that the
// followers are to be told of, if there is a new one.
func (c *commits) saved(term uint64, entries []pb.Entry, announce bool) (announced uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if n := len(c.stored); term != c.term || (n > 0 && len(entries) > 0 && entries[0].Index != c.stored[n-1].Index+1) {
		c.term, c.stored = term, slices.Delete(c.stored, 0, n)
	}
	for i := range entries {
		if entries[i].Term == term {
			c.stored = append(c.stored, entries[i])
		}
	}
	if n := len(entries); announce && n > 0 && entries[n-1].Term == term {
		announced = entries[n-1].Index
		c.announced = point{term, announced}
	}
	c.commitShared()
	return announced
}

// share says that another voter of three has stored a term's entries up to one.
func (c *commits) share(stored point) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.shared.before(stored) {
		c.shared = stored
	}
	c.commitShared()
}

func (c *commits) commitShared() {
	n := 0
	for c.shared.term == c.term && n < len(c.stored) && c.stored[n].Index <= c.shared.index {
		n++
	}
	c.advance(c.stored[:n])
}

// committed takes entries that Raft has committed, and that are durable here.
func (c *commits) committed(entries []pb.Entry) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.advance(entries)
}

// advance commits those of the entries that directly follow the commit position, up to the first of Raft's own.
func (c *commits) advance(entries []pb.Entry) {
	for i := range entries {
		e, next := &entries[i], uint64(c.log.CommitPosition())+1
		if e.Index < next {
			continue
		}
		if e.Index > next || e.Type != pb.EncodedEntry || c.failure.err() != nil {
			break
		}
		c.log.Commit(lockstep.Position(e.Index))
		c.observer.Committed(e.Cmd[1:])
	}
	c.forgetCommitted()
}

// applied takes an entry that dragonboat has given the state machine.
func (c *commits) applied(index uint64, entry []byte) {
	if lockstep.Position(index) <= c.log.CommitPosition() {
		return
	}
	c.observer.Committed(entry)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.log.Commit(lockstep.Position(index))
	c.commitShared() // later entries may have waited behind one of Raft's own
}

func (c *commits) forgetCommitted() {
	n, commit := 0, uint64(c.log.CommitPosition())
	for n < len(c.stored) && c.stored[n].Index <= commit {
		n++
	}
	c.stored = slices.Delete(c.stored, 0, n)
}

// lastAnnounced is 0 unless this member has announced an entry in a term.
func (c *commits) lastAnnounced(term uint64) uint64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.announced.term != term {
		return 0
	}
	return c.announced.index
}
