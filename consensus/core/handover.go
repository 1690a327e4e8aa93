package core

import (
	"time"

	"github.com/lockstep-rsm/lockstep"
)

// imagingPatience multiplies the stall timeout for a service that writes or loads an image. It may well
// encode a large state in memory before it writes a byte.
const imagingPatience = 10

// drainSteps is how many writes and round trips, one after another, a drain may take.
const drainSteps = 4

// Patience is how long a service may show no progress.
func Patience(stallTimeout time.Duration, imaging bool) time.Duration {
	if imaging {
		return imagingPatience * stallTimeout
	}
	return stallTimeout
}

// Handover is a member's part in moving the lead, at either end. Package handover has the conversation between the two.
type Handover struct {
	node   *node
	agent  *agent
	health *Health
	// reason is from the latest sweep as a leader.
	reason Reason

	// expected is the number of the latest ExpectLead while this member waits to be elected, and otherwise 0.
	expected, lastExpected uint64
	// steppedAside is set from when this member is asked to give up the lead until it has it again.
	steppedAside bool
}

func (h *Handover) leaderElected() {
	h.expected, h.reason = 0, Reason{}
	if h.node.Raft.Leader == h.node.self {
		h.steppedAside = false
	}
}

// Reason is why a leader should give way, and to whom.
type Reason struct {
	// Text is empty if there is no reason.
	Text string
	// Among limits the successors. With none, any other voter will do.
	Among []lockstep.MemberID
	// Stuck says that the leader's service answers nobody in time, so a handover must not wait for it.
	Stuck bool
	// Comparative says that all members may well be in the same state, and that only a healthier one should take over.
	Comparative bool
	// Writes is set if the reason is a slow log.
	Writes WriteTimes
}

// Admits reports whether a member that is fit to lead would also do better than the leader.
func (r Reason) Admits(successor Fitness) bool {
	faster := successor.Obstacle == NoObstacle && r.Writes.IsClearlySlowerThan(successor.Writes)
	return !r.Comparative || (successor.Steady && (r.Writes.Best == 0 || faster))
}

// sweep calls for a handover while another member might lead better.
func (h *Handover) sweep() {
	n, before := h.node, h.reason
	h.reason = Reason{}
	if n.leadership == nil || h.agent.terminated {
		return
	}
	h.reason = h.judge()
	if h.reason.Stuck && !h.reason.Comparative && h.reason.Text != before.Text {
		n.warn("another member is asked to lead", "reason", h.reason.Text, "position", n.Progress.Applied)
	}
	n.out.HandOver = n.out.HandOver || (h.reason.Text != "" && len(n.otherVoters) > 0)
}

func (h *Handover) judge() Reason {
	n, health := h.node, h.health.Fitness(0)
	// Every member may be taking its own image. One that gets on with it is not replaced, or the request would be made again.
	behind := h.health.isBehind() && (!n.Progress.Imaging || h.agent.stalled >= h.health.patience)
	switch {
	case health.Obstacle == LogHung:
		return Reason{} // Raft stands still, so it is for the others to elect a leader
	case h.agent.stalled >= Patience(n.config.StallTimeout, n.Progress.Imaging):
		return Reason{Text: "the service makes no progress", Stuck: true}
	case n.Progress.Imaging && !h.agent.joining && n.Progress.Term != n.leadership.term && len(n.otherVoters) > 0:
		return Reason{Text: "this node was elected in the middle of a snapshot", Stuck: true}
	case behind:
		return Reason{Text: "this member " + Behind.String(), Stuck: true, Comparative: true}
	case health.Obstacle >= SlowLink && health.Obstacle < Stopping:
		return Reason{Text: "this member " + health.Obstacle.String(), Comparative: health.Obstacle != LowOnSpace}
	case health.Writes.Best >= slowWrite:
		return Reason{Text: "this member's log is written much more slowly than its successor's", Comparative: true, Writes: health.Writes}
	}
	return Reason{}
}

// Reason says why this member should give up the lead.
func (h *Handover) Reason() Reason {
	switch n := h.node; {
	case n.diverged != nil:
		return Reason{Text: lockstep.ErrDiverged.Error(), Among: n.diverged.Majority}
	case n.leadership != nil:
		return h.reason
	}
	return Reason{}
}

// SetDraining stops or resumes the making of batches in a term. It reports false if a shutdown is on its way, which a
// new term would only put in doubt.
func (h *Handover) SetDraining(term lockstep.Term, draining bool) bool {
	l := h.node.leading(term)
	if l == nil {
		return true // a leader that has diverged has no pipeline
	}
	l.sequencer.draining = draining
	return !l.sequencer.shutDown || h.reason.Stuck
}

// DrainTime is about how long the batches in flight need, as far as that is down to the log and the links.
func (h *Handover) DrainTime() time.Duration {
	return drainSteps * (h.health.writes.times().Worst + h.node.roundTrip)
}

// LastBatch is the position that a term's last batch has or will have, or less if other entries have come between. It is 0
// while the service is stuck, since a batch that Raft has dropped is not proposed again then.
func (h *Handover) LastBatch(term lockstep.Term) lockstep.Position {
	l := h.node.leading(term)
	if l == nil || h.reason.Stuck {
		return 0
	}
	return l.sequencer.progress.Applied + lockstep.Position(len(l.sequencer.inFlight))
}

// Drained reports whether every batch of a term is committed. Unless the service is stuck, it also waits until clients
// and operators have the answers that are due.
func (h *Handover) Drained(term lockstep.Term) bool {
	l := h.node.leading(term)
	if l == nil {
		return true
	}
	s := l.sequencer
	answered := s.unconfirmed() == 0 && len(l.actions) == len(s.actions)
	return s.firstUncommitted >= s.nextNumber && (answered || h.reason.Stuck)
}

// SetSuccessor names the member that Raft is about to be told to elect, or 0 once that is over. Clients are sent there.
func (h *Handover) SetSuccessor(to lockstep.MemberID) { h.node.successor = to }

// StepAside keeps a preferred leader that an operator has relieved from asking for the lead again.
func (h *Handover) StepAside() { h.steppedAside = h.node.Raft.Leader != h.node.self }

// HasSteppedAside is true from StepAside until this member leads again. It is also true while the member would be more patient
// with slow commits, or a preferred leader would come back until it had learnt to put up with them.
func (h *Handover) HasSteppedAside() bool { return h.steppedAside || h.health.link.doublings > 0 }

// Leave has this member accept no handover from here on.
func (h *Handover) Leave() { h.health.leaving = true }

// Fitness is that of Health.
func (h *Handover) Fitness(position lockstep.Position) Fitness { return h.health.Fitness(position) }

// ExpectLead says that the lead is on its way here. That holds until a leader is elected, or until CancelExpectation
// is given the number that this returns.
func (h *Handover) ExpectLead() uint64 {
	h.lastExpected++
	h.expected = h.lastExpected
	return h.expected
}

// CancelExpectation does nothing if there has been a later ExpectLead.
func (h *Handover) CancelExpectation(number uint64) {
	if h.expected == number {
		h.expected = 0
	}
}

// ExpectsLead is true while clients that arrive should be held, and not sent away.
func (h *Handover) ExpectsLead() bool { return h.expected != 0 }
