package core

import (
	"math"
	"time"

	"github.com/lockstep-rsm/lockstep"
)

const (
	// A leader's entry may wait for commitTimeouts election timeouts, which is as long as Raft waits to hear a majority,
	// and for leastCommitPatience. Much longer, and no read would be answered within CatchUpTime.
	commitTimeouts, leastCommitPatience = 2, CatchUpTime / 2
	// askingTime is how long one late entry has a leader ask for an election.
	askingTime = time.Second
	// slowLinkTime is how long a member counts as unfit after that election. Only a leader can tell whether it still is.
	slowLinkTime = 10 * time.Second
	// patienceMemory without a late entry restores a member's first patience.
	patienceMemory = 10 * time.Minute
)

// commitWatch has a leader ask for an election if its heartbeats get through, and its entries take far too long. A handover
// would need several round trips on that same link. The leader goes on serving, and package failover holds the election only
// if the others make a majority by themselves.
//
// Nothing shows beforehand how their links would take the load. So a member's patience doubles each time that it is
// replaced, and if all links are narrow alike, the lead soon stays where it is.
type commitWatch struct {
	// term is the last that this member has led. warned says that it has asked in that.
	term   lockstep.Term
	warned bool
	// awaited is one entry in the leader's log, and waited is how long it has not been committed.
	awaited lockstep.Position
	waited  time.Duration

	doublings int
	// These count down: the request, the obstacle, and the life of the doublings.
	asking, unfit, memory time.Duration
}

// sweep does not count the time in which the leader's own log holds up its Raft.
func (w *commitWatch) sweep(n *node, logWaits bool) {
	if w.asking > 0 && n.Raft.Term != w.term {
		w.asking, w.unfit, w.doublings = 0, slowLinkTime, w.doublings+1
	}
	for _, left := range []*time.Duration{&w.asking, &w.unfit, &w.memory} {
		*left = max(*left-SweepInterval, 0)
	}
	if w.memory == 0 {
		w.doublings = 0
	}
	switch log, l := n.config.Storage, n.leadership; {
	case l == nil:
		return
	case l.term != w.term || log.CommitPosition() >= w.awaited:
		w.warned = w.warned && l.term == w.term
		w.term, w.awaited, w.waited = l.term, log.LastProposal(math.MaxUint64), 0
	case !logWaits:
		w.waited += SweepInterval
	}
	patience := max(leastCommitPatience, commitTimeouts*n.config.ElectionTimeout)
	if w.waited >= patience {
		w.memory = patienceMemory
	}
	// Of two voters, neither can do without the other.
	if w.waited >= patience<<w.doublings && len(n.otherVoters) > 1 {
		if !w.warned {
			n.warn("this leader's entries are slow to reach a majority, so it asks the others to elect another", "position", w.awaited, "waited", w.waited)
		}
		w.asking, w.warned = askingTime, true
	}
}

// WantsElection is the term whose followers should replace this member as their leader, or 0. That includes one in which Raft has
// deposed it, since a slow link may hold seconds of its heartbeats, for which they would otherwise wait.
func (h *Health) WantsElection() lockstep.Term {
	n := h.node
	// An election would spoil a handover, and put a shutdown in doubt.
	if l := n.leadership; l != nil && (n.successor != 0 || l.sequencer.shutDown) {
		return 0
	}
	if n.Raft.Term == h.link.term && (h.link.asking > 0 || n.Raft.Leader == 0) {
		return n.Raft.Term
	}
	return 0
}

// JoinsElection reports whether this member takes part in one that its leader has asked for. That leader still serves, and a
// vote that waits for a disk would leave the cluster with none. SlowLink is no bar: if the link is still slow, the member answers too late to count.
func (h *Health) JoinsElection() bool {
	return h.Obstacle() <= SlowLink && !h.isBehind() && h.log.waited < h.node.config.ElectionTimeout/2
}
