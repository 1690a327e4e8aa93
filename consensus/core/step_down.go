package core

import (
	"math"
	"slices"
	"time"

	"github.com/lockstep-rsm/lockstep"
)

const (
	// A leader's entry may wait for commitTimeouts election timeouts, which is as long as Raft waits to hear a majority,
	// and for leastCommitPatience. Much longer, and no read would be answered within CatchUpTime.
	commitTimeouts, leastCommitPatience = 2, CatchUpTime / 2
	// slowLinkTime is how long a member that has stepped down counts as unfit. Only a leader can tell whether it still is.
	slowLinkTime = 10 * time.Second
	// replacementLife is how long a member's word holds that it could lead. The next may be late on a slow link.
	replacementLife = time.Second
	// stepDownMemory without a step down restores a member's first patience.
	stepDownMemory = 10 * time.Minute
)

// commitWatch has a leader step down if its heartbeats get through, and its entries take far too long. A handover would
// need several round trips on that same link, so the others are left to elect one of themselves, if one says that it could lead.
//
// Nothing shows beforehand how its links would take the load. So the patience doubles with each step down, and if all are
// narrow alike, the lead soon stays where it is.
type commitWatch struct {
	// awaited is one entry in this leader's log, and waited is how long it has not been committed.
	awaited lockstep.Position
	waited  time.Duration
	// replaceableUntil is when the last word that another member could lead is out of date.
	replaceableUntil time.Duration
	// stepDowns is 0 again after stepDownMemory.
	stepDowns     int
	sinceStepDown time.Duration
}

// sweep does not count the time in which the leader's own log holds up its Raft.
func (w *commitWatch) sweep(n *node, logWaits bool) {
	w.sinceStepDown += SweepInterval
	if w.sinceStepDown >= stepDownMemory {
		w.stepDowns = 0
	}
	switch log := n.config.Storage; {
	case n.leadership == nil:
		w.awaited, w.waited = 0, 0
	case log.CommitPosition() >= w.awaited:
		w.awaited, w.waited = log.LastProposal(math.MaxUint64), 0
	case !logWaits:
		w.waited += SweepInterval
	}
	if w.waited >= max(leastCommitPatience, commitTimeouts*n.config.ElectionTimeout)<<w.stepDowns && n.Now < w.replaceableUntil {
		n.warn("stepping down, since this member's entries are slow to reach a majority", "position", w.awaited, "waited", w.waited)
		n.out.StepDown = n.leadership.term
		*w = commitWatch{stepDowns: w.stepDowns + 1}
	}
}

func (w *commitWatch) hasJustSteppedDown() bool {
	return w.stepDowns > 0 && w.sinceStepDown < slowLinkTime
}

// CouldReplace reports whether this member is a voter that has been well, and could win an election without another member.
func (h *Health) CouldReplace(member lockstep.MemberID) bool {
	n := h.node
	others := slices.DeleteFunc(slices.Clone(n.otherVoters), func(id lockstep.MemberID) bool { return id == member })
	return h.Fitness(0).Steady && slices.Contains(n.voters, n.self) &&
		1+n.roundTrips.countQuick(n.Now, n.config.ElectionTimeout, others) > len(n.voters)/2
}

// HearOfReplacement says that another member's CouldReplace holds for this one.
func (h *Health) HearOfReplacement() { h.link.replaceableUntil = h.node.Now + replacementLife }
