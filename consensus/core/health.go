package core

import (
	"time"

	"github.com/lockstep-rsm/lockstep"
)

// steadyTime is how long a member must have been well to count as healthier than one that is not. Members that all
// run the same long hook finish it at about the same time, and none of them should then take the lead from another.
const steadyTime = 500 * time.Millisecond

// Obstacle is what keeps a member from leading.
type Obstacle uint8

// The obstacles, from the mildest.
const (
	NoObstacle Obstacle = iota
	Damaged
	Behind
	Imaging
	SlowLink
	LowOnSpace
	ImagesHung
	StreamsHung
	LogHung
	Stopping
)

// MayLead is also true of a damaged member, which serves from memory as well as any. It is the last choice, since it must
// step out for its repair.
func (o Obstacle) MayLead() bool { return o <= Damaged }

// Passes reports whether an obstacle is worth waiting for.
func (o Obstacle) Passes() bool { return o == Behind || o == Imaging }

// String is worded to follow "member N".
func (o Obstacle) String() string {
	return [...]string{
		NoObstacle:  "is well",
		Damaged:     "has damaged files",
		SlowLink:    "has been too slow to get its entries to a majority",
		Behind:      "has a service that is behind",
		Imaging:     "is in the middle of a snapshot",
		LowOnSpace:  "is low on disk space",
		ImagesHung:  "has a write under images/ that does not finish",
		StreamsHung: "has a write under streams/ that does not finish",
		LogHung:     "has a write to its log that does not finish",
		Stopping:    "is stopping",
	}[min(o, Stopping)]
}

// Fitness is a member's health, as others compare it with their own.
type Fitness struct {
	Obstacle Obstacle
	// Steady says that it has had no obstacle for a while.
	Steady bool
	Writes WriteTimes
}

// Health is the one judgement of a member's own condition. Handover, elections, readiness, the status and the sending
// away of clients all go by it. It needs no leader, unlike Lag, which is about the member's place in the cluster.
type Health struct {
	node  *node
	agent *agent
	// patience is how long an entry or a write may wait in a member that is well.
	patience time.Duration

	// commits is a ring of the commit position at each sweep within patience. The oldest is at sweeps%len(commits).
	commits []lockstep.Position
	sweeps  int

	// Each disk's stall is the time for which it has had a write, and has finished none.
	log, streams, images stall
	writes               writeTimer
	link                 commitWatch
	// damage is as in SetDamage.
	damage string
	// well is the time since the last obstacle, and hung is the disk that the log has last named.
	well    time.Duration
	hung    Obstacle
	leaving bool
}

func newHealth(n *node, a *agent) Health {
	patience := max(CatchUpTime, n.config.ElectionTimeout)
	return Health{node: n, agent: a, patience: patience, commits: make([]lockstep.Position, patience/SweepInterval)}
}

func (h *Health) sweep(d Disks) {
	n := h.node
	h.commits[h.sweeps%len(h.commits)] = n.config.Storage.CommitPosition()
	h.sweeps++
	h.log.sweep(d.Log.Begun > d.Log.Ended, d.Log.Ended)
	h.streams.sweep(d.Streams.Begun > d.Streams.Ended, d.Streams.Ended)
	h.images.sweep(d.Images.Begun > d.Images.Ended, d.Images.Ended)
	h.writes.sweep(d.Log)
	h.link.sweep(n, h.log.waited > 0)
	n.logHung, n.eventsWaited = h.log.waited >= h.patience, h.streams.waited

	h.well += SweepInterval
	// One long write after another must not look like health between the times that they count as hung.
	if !h.Obstacle().MayLead() || max(h.log.waited, h.streams.waited, h.images.waited) >= steadyTime/2 {
		h.well = 0
	}
	hung := h.hungDisk()
	switch hung {
	case h.hung:
	case NoObstacle:
		n.info("the disk finishes its writes again")
	default:
		n.warn("the disk hangs: this member " + hung.String())
	}
	h.hung = hung
}

// hungDisk gives images longer, since no reader waits for them, and the sync of a large one takes a while.
func (h *Health) hungDisk() Obstacle {
	switch {
	case h.log.waited >= h.patience:
		return LogHung
	case h.streams.waited >= h.patience:
		return StreamsHung
	case h.images.waited >= max(h.patience, h.node.config.StallTimeout):
		return ImagesHung
	}
	return NoObstacle
}

// isBehind reports whether the service has yet to apply an entry that has been committed for longer than patience.
func (h *Health) isBehind() bool { return h.node.Progress.Applied < h.commits[h.sweeps%len(h.commits)] }

// Obstacle is the worst that the member has.
func (h *Health) Obstacle() Obstacle {
	switch n, hung := h.node, h.hungDisk(); {
	case h.leaving || h.agent.terminated || n.diverged != nil || n.stopped:
		return Stopping
	case hung != NoObstacle:
		return hung
	case n.lowOnSpace:
		return LowOnSpace
	case h.link.unfit > 0:
		return SlowLink
	case n.Progress.Imaging:
		return Imaging
	case h.isBehind():
		return Behind
	case h.damage != "":
		return Damaged
	}
	return NoObstacle
}

// SetDamage takes a description of damaged files that are not yet repaired, worded to follow "member N", or "".
func (h *Health) SetDamage(text string) { h.damage = text }

// Problem is the obstacle in words, or "". A snapshot and a stop are no faults, so it leaves those out.
func (h *Health) Problem() string {
	switch o := h.Obstacle(); o {
	case NoObstacle, Damaged, Imaging, Stopping:
		return h.damage
	default:
		return o.String()
	}
}

// Fitness says whether this member could lead, if the log ended at a position.
func (h *Health) Fitness(position lockstep.Position) Fitness {
	f := Fitness{Obstacle: h.Obstacle(), Steady: h.well >= steadyTime, Writes: h.writes.times()}
	if f.Obstacle.MayLead() && h.node.Progress.Applied < position {
		f.Obstacle = Behind
	}
	return f
}

// LogWait is how long the log has finished no write, while it had one.
func (h *Health) LogWait() time.Duration { return h.log.waited }
