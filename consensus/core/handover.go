package core

import (
	"time"

	"github.com/lockstep-rsm/lockstep"
)

// imagingPatience multiplies the stall timeout for a service that writes or loads an image. It may well
// encode a large state in memory before it writes a byte.
const imagingPatience = 10

// Patience is how long a service may show no progress.
func Patience(stallTimeout time.Duration, imaging bool) time.Duration {
	if imaging {
		return imagingPatience * stallTimeout
	}
	return stallTimeout
}

// Obstacle is what keeps a member from leading.
type Obstacle uint8

// The obstacles. The first two pass by themselves.
const (
	NoObstacle Obstacle = iota
	Behind
	Imaging
	LowOnSpace
	Stopping
)

// Handover is a member's part in moving the lead, at either end. Package handover has the conversation between the two.
type Handover struct {
	node  *node
	agent *agent

	// expected is the number of the latest ExpectLead while this member waits to be elected, and otherwise 0.
	expected, lastExpected uint64
	leaving                bool
	// steppedAside is set from when this member is asked to give up the lead until it has it again.
	steppedAside bool
}

func (h *Handover) leaderElected() {
	h.expected = 0
	if h.node.Raft.Leader == h.node.self {
		h.steppedAside = false
	}
}

// sweep calls for a handover while the leader's service cannot lead.
func (h *Handover) sweep() {
	n, l := h.node, h.node.leadership
	if l == nil || h.agent.terminated {
		return
	}
	why := ""
	switch {
	case h.agent.stalled >= Patience(n.config.StallTimeout, n.Progress.Imaging):
		why = "the service makes no progress"
	case n.Progress.Imaging && !h.agent.joining && n.Progress.Term != l.term && len(n.otherVoters) > 0:
		why = "this node was elected in the middle of a snapshot"
	}
	if why != "" && l.stuck == "" {
		n.warn("another member is asked to lead", "reason", why, "position", n.Progress.Applied)
	}
	l.stuck = why
	n.out.HandOver = n.out.HandOver || why != ""
}

// Reason says why this member must give up the lead, and to whom it may go if not to any voter. It is empty if there is none.
func (h *Handover) Reason() (why string, among []lockstep.MemberID) {
	switch n := h.node; {
	case n.diverged != nil:
		return lockstep.ErrDiverged.Error(), n.diverged.Majority
	case n.leadership != nil:
		return n.leadership.stuck, nil
	}
	return "", nil
}

// SetDraining stops or resumes the making of batches in a term. It reports false if a shutdown is on its way, which a
// new term would only put in doubt.
func (h *Handover) SetDraining(term lockstep.Term, draining bool) bool {
	l := h.node.leading(term)
	if l == nil {
		return true // a leader that has diverged has no pipeline
	}
	l.sequencer.draining = draining
	return !l.sequencer.shutDown || l.stuck != ""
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
	return s.firstUncommitted >= s.nextNumber && (answered || l.stuck != "")
}

// SetSuccessor names the member that Raft is about to be told to elect, or 0 once that is over. Clients are sent there.
func (h *Handover) SetSuccessor(to lockstep.MemberID) { h.node.successor = to }

// StepAside keeps a preferred leader that an operator has relieved from asking for the lead again.
func (h *Handover) StepAside() { h.steppedAside = h.node.Raft.Leader != h.node.self }

// HasSteppedAside is true from StepAside until this member leads again.
func (h *Handover) HasSteppedAside() bool { return h.steppedAside }

// Leave has this member accept no handover from here on.
func (h *Handover) Leave() { h.leaving = true }

// Obstacle says whether this member could lead, if the log ended at a position.
func (h *Handover) Obstacle(position lockstep.Position) Obstacle {
	switch n := h.node; {
	case h.leaving || h.agent.terminated || n.diverged != nil || n.stopped:
		return Stopping
	case n.lowOnSpace:
		return LowOnSpace
	case n.Progress.Imaging:
		return Imaging
	case n.Progress.Applied < position:
		return Behind
	}
	return NoObstacle
}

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
