// Package core is the logic of the consensus module: sessions, the sequencer, timeouts, confirmation, cluster time,
// health, handover and the snapshot policy.
//
// It has no goroutine, socket, clock, lock or random source of its own. Whoever drives it repeats four steps:
//
//  1. Observe, with the time and the latest word from Raft and from the agent;
//  2. any number of inputs, such as Ingress, Event or Sweep;
//  3. Advance, which makes the batches that there is input and room for;
//  4. carry out the Output, and reset it.
//
// In a node, package consensus does that under one lock. In a test, a simulator does.
package core

import (
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/confirm"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/ids"
)

// SweepInterval is how often Sweep must be called. Timeouts count sweeps instead of reading a clock. A process
// that was frozen misses its sweeps, and so does not wake up to find that every session has expired.
const SweepInterval = 50 * time.Millisecond

// Config is what a core is made of.
type Config struct {
	Cluster ids.Cluster
	// Tally names this replica, and has what its files say of its earlier output.
	Tally   confirm.Config
	Storage Storage
	// Random gives the seed of each term that this member leads.
	Random func() uint64
	// LogEnd is the last entry in the log at the start.
	LogEnd lockstep.Position
	// Limits, AppVersion and Inherited go into the first batch of each term that this member leads.
	Limits     lockstep.Limits
	AppVersion uint32
	Inherited  lockstep.Position

	ElectionTimeout, SessionTimeout, StallTimeout time.Duration
	SnapshotBytes, MaxLagBytes                    int64
}

// Storage is what the core reads of a node's files. Every method must answer from memory.
type Storage interface {
	CommitPosition() lockstep.Position
	// LogBytes is the size of the entries after one position and through another.
	LogBytes(after, through lockstep.Position) int64
	// LastProposal is the last entry up to a position that is not Raft's own.
	LastProposal(through lockstep.Position) lockstep.Position
	// IsOverruled reports whether the entry at a position is known to be of another term.
	IsOverruled(lockstep.Term, lockstep.Position) bool
	// AcceptedLoss is zero unless an operator has accepted that a term may have lost entries after a position.
	AcceptedLoss() (lockstep.Term, lockstep.Position)
	NewestImage() (position lockstep.Position, bytes int64)
	ImageDigest(lockstep.Position) (digest uint64, found bool)
}

// Observation is the latest that is known of the time, Raft and the agent.
type Observation struct {
	// Now is a reading of the monotonic clock, which is 0 at the core's start.
	Now      time.Duration
	Raft     RaftState
	Progress control.Progress
	// Released is the last entry whose output has been let out.
	Released lockstep.Position
}

// Core is one member's consensus module. Its parts take the inputs that do not concern sessions.
type Core struct {
	Confirmation Confirmation
	Clock        Clock
	Health       Health
	Handover     Handover
	Snapshots    Snapshots
	Lag          Lag

	node  node
	agent agent
}

// New returns the core of a follower that knows no leader. SetMembers must come before any other input.
func New(config Config) *Core {
	c := &Core{node: node{config: config, self: config.Tally.Self.Member()}}
	n := &c.node
	c.Lag = newLag(n)
	c.Confirmation = newConfirmation(n, &c.Lag)
	c.Clock = newClock(n)
	c.agent = agent{node: n}
	c.Health = newHealth(n, &c.agent)
	c.Handover = Handover{node: n, agent: &c.agent, health: &c.Health}
	c.Snapshots = Snapshots{node: n, agent: &c.agent}
	return c
}

// Output is what the inputs since its last Reset have called for.
func (c *Core) Output() *Output { return &c.node.out }

// Observe comes before the other inputs. It begins or ends this member's leadership if Raft's has changed.
func (c *Core) Observe(o Observation) {
	n := &c.node
	before := n.Raft
	n.Observation = o
	if !n.stopped && (o.Raft.Term != before.Term || o.Raft.Leader != before.Leader) {
		c.followLeader()
	}
}

// Observed is the latest observation.
func (c *Core) Observed() *Observation { return &c.node.Observation }

// InTerm reports whether a leader is known, and this member's service has reached its term.
func (o *Observation) InTerm() bool { return o.Raft.Leader != 0 && o.Progress.Term == o.Raft.Term }

func (c *Core) followLeader() {
	n := &c.node
	n.resign()
	n.out.ReportChanged = true // a new leader has not had it
	if n.Raft.Leader == 0 {
		return
	}
	if n.hasPeers && n.Raft.Leader == n.self {
		n.info("a leader was elected", "leader", n.Raft.Leader, "term", n.Raft.Term)
	} else if n.hasPeers { // the election may be long past
		n.info("this member follows a leader", "leader", n.Raft.Leader, "term", n.Raft.Term)
	}
	c.Handover.leaderElected()
	if n.Raft.Leader == n.self && n.diverged == nil {
		n.out.ReadClock = true
		c.Confirmation.tally.BeginTerm()
		n.leadership = newLeadership(n, c.Confirmation.tally)
	}
}

// SetMembers takes Raft's membership: every replica, and whether it votes. Invitations do not count. It may release
// output, as Confirmation.Update does.
func (c *Core) SetMembers(votes map[ids.Replica]bool) Verdict {
	voters := c.node.setMembers(votes)
	return c.Confirmation.Update(func(t *confirm.Tally) { t.SetVoters(voters) })
}

// SetLowOnSpace says whether the disk is too full for this member to take messages.
func (c *Core) SetLowOnSpace(low bool) { c.node.lowOnSpace = low }

// Event takes one of the agent's.
func (c *Core) Event(event control.Event) {
	n := &c.node
	switch e := event.(type) {
	case control.ServiceAck:
		c.agent.onAck(e)
		c.Snapshots.onAck(e)
	case control.ActionApplied:
		if l := n.leading(e.Term); l != nil {
			l.finishAction(e)
		}
		c.Snapshots.onAction(e)
		c.Confirmation.onAction(e)
		c.agent.onAction(e)
	case control.LeadershipStarted:
		if l := n.leading(e.Term); l != nil {
			l.start(e)
			c.Lag.lead()
		}
	case control.SessionConnected:
		if l := n.leading(e.Term); l != nil {
			l.onSessionConnected(e)
		}
	case control.SessionRemoved:
		if l := n.leading(e.Term); l != nil {
			l.removeSession(e.Session)
		}
	}
}

// Sample is what is read only once a sweep.
type Sample struct {
	// Work changes whenever the agent gets anything done, even within an entry or an image.
	Work uint64
	// HasPeers says that another member is connected.
	HasPeers bool
	Disks    Disks
}

// Sweep judges everything that goes by time.
func (c *Core) Sweep(s Sample) {
	n := &c.node
	if n.diverged != nil {
		c.Confirmation.stopAfterDivergence()
		return
	}
	c.agent.sweep(s)
	c.Health.sweep(s.Disks)
	c.Handover.sweep()
	c.Confirmation.sweep()
	if l := n.leadership; l != nil {
		l.sweep()
		c.Snapshots.requestIfDue(l)
		l.sequencer.held = c.Snapshots.holdsMessages(l) || n.lowOnSpace
	}
}

// Advance proposes what the sequencer has ready. It is called after every input, so that a lone message leaves on
// the goroutine that brought it.
func (c *Core) Advance() {
	c.agent.join()
	if l := c.node.leadership; l != nil {
		l.propose(c.Clock.Now())
	}
}

// NeedsProgress reports whether Advance is waiting for a commit, for the agent or for a release. Otherwise nobody
// need be woken for those.
func (c *Core) NeedsProgress() bool {
	l := c.node.leadership
	return l != nil && (!l.sequencer.started || l.sequencer.hasInput() || l.sequencer.awaitsConfirmation())
}

// UntilTimer is how long it is until the service's next timer needs an Advance, if it does.
func (c *Core) UntilTimer() (time.Duration, bool) {
	l := c.node.leadership
	if l == nil {
		return 0, false
	}
	now, _ := c.Clock.Now() // until it is known, the term has not started
	return l.sequencer.untilTick(now)
}

// Stop ends this member's leadership for good.
func (c *Core) Stop() {
	c.node.stopped = true
	c.node.resign()
}

// Leading returns the term that this member leads, or else a *NotLeader.
func (c *Core) Leading() (lockstep.Term, error) {
	l, err := c.node.asLeader()
	if err != nil {
		return 0, err
	}
	return l.term, nil
}

// Request queues an action, if this member still leads a term. Otherwise it returns a *NotLeader.
func (c *Core) Request(term lockstep.Term, request batch.ClusterActionRequest) (*Action, error) {
	l, err := c.node.asLeader()
	switch {
	case err != nil:
		return nil, err
	case l.term != term:
		return nil, &NotLeader{Leader: c.node.self}
	}
	return l.requestAction(request), nil
}
