// Package handover moves the lead to another member without an election timeout. It is one mechanism for an operator's
// request, a planned stop, a preferred leader, a leader that is not well, and a divergence.
//
// A handover finds a successor while the leader still serves. Only then does it drain the pipeline while the
// successor catches up, have Raft transfer the lead, and verify that. Clients wait during those steps alone.
// What each step means for sessions and batches is in core.Handover.
package handover

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/core"
	"github.com/lockstep-rsm/lockstep/consensus/peer"
	"github.com/lockstep-rsm/lockstep/internal/dial"
)

const (
	// firstPatience is how long a drain may take, and again a successor to catch up. It doubles with each attempt, up to core.CatchUpTime.
	firstPatience = 100 * time.Millisecond
	// retryTime is for how long new attempts are made.
	retryTime = 5 * time.Second
)

// Config is what a Coordinator is made of.
type Config struct {
	Self lockstep.MemberID
	// Preferred is the preferred leader, or 0.
	Preferred       lockstep.MemberID
	ElectionTimeout time.Duration
	Handover        core.Guarded[core.Handover]
	Observed        core.Guarded[core.Observation]
	// Wake is signalled while the core has a Reason to hand over.
	Wake           <-chan struct{}
	Roster         Roster
	Dial           peer.Dialer
	CommitPosition func() lockstep.Position
	// Transfer tells Raft to have a member elected.
	Transfer func(to lockstep.MemberID)
	// SetPacing is the engine's. Clients wait for the successor to catch up, so it is sent everything at once.
	SetPacing func(on bool)
	Logger    *slog.Logger
}

// Roster says who the members are.
type Roster interface {
	Voters() []lockstep.MemberID
	Standing(lockstep.MemberID) (member, votes bool)
}

// Coordinator is one member's part in handovers, at either end. Any goroutine may use it.
type Coordinator struct {
	config Config
	// running ends with the node.
	running context.Context
	// turn is held by the one handover that may be under way.
	turn chan struct{}
}

// New returns a Coordinator for a node that runs until the context ends.
func New(running context.Context, c Config) *Coordinator {
	return &Coordinator{config: c, running: running, turn: make(chan struct{}, 1)}
}

// request is one wish to give up the lead.
type request struct {
	core.Reason
	// once is for a caller that tries again by itself.
	once bool
}

func (r request) allows(member lockstep.MemberID) bool {
	return len(r.Among) == 0 || slices.Contains(r.Among, member)
}

func (c *Coordinator) raft() core.RaftState {
	return core.Get(c.config.Observed, func(o *core.Observation) core.RaftState { return o.Raft })
}

func (c *Coordinator) handOver(ctx context.Context, r request) (lockstep.MemberID, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(c.running, cancel)()
	select {
	case c.turn <- struct{}{}:
		defer func() { <-c.turn }()
	case <-ctx.Done():
		return 0, core.ErrDeposed
	}
	self, deadline := c.config.Self, time.Now().Add(retryTime)
	least := max(firstPatience, core.Get(c.config.Handover, (*core.Handover).DrainTime))
	for patience := min(least, core.CatchUpTime); ; patience = min(2*patience, core.CatchUpTime) {
		before := c.raft()
		if before.Leader != self {
			return 0, &core.NotLeader{Leader: before.Leader}
		}
		to, err := c.chooseSuccessor(ctx, r, patience)
		if err == nil {
			err = c.passLead(ctx, before.Term, to, patience)
		}
		switch after := c.raft(); {
		case after.Leader != self && after.Leader != 0 && r.allows(after.Leader):
			c.config.Logger.Info("handed over", "leader", after.Leader, "term", after.Term, "reason", r.Text)
			return after.Leader, nil
		case ctx.Err() != nil || c.running.Err() != nil:
			return 0, core.ErrDeposed
		case after.Leader != self:
		case r.once || errors.As(err, new(lastingObstacle)) || time.Now().After(deadline):
			return 0, core.Declinef("the lead stays with member %d, since %w", self, err)
		default:
			dial.Pause(ctx, 2*patience) // clients are served between two attempts
		}
	}
}

// passLead is one attempt. It returns nil only if another member leads.
func (c *Coordinator) passLead(ctx context.Context, term lockstep.Term, to lockstep.MemberID, patience time.Duration) (err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("member %d %w", to, err)
		}
	}()
	// The connection is made first, so that clients do not wait for that.
	successor, err := c.call(ctx, to)
	if err != nil {
		return err
	}
	defer successor.close()
	c.config.SetPacing(false)
	defer c.config.SetPacing(true)
	defer c.config.Handover.Do(func(h *core.Handover) { h.SetDraining(term, false) })
	mayDrain := false
	c.config.Handover.Do(func(h *core.Handover) { mayDrain = h.SetDraining(term, true) })
	if !mayDrain {
		return lastingObstacle{errors.New("is shutting down with the rest of the cluster")}
	}
	// The successor catches up while the pipeline drains. What is still in flight after that is Raft's to finish, or
	// the client's to send again.
	drainBy := time.Now().Add(patience)
	last := max(c.config.CommitPosition(), core.Get(c.config.Handover, func(h *core.Handover) lockstep.Position { return h.LastBatch(term) }))
	if _, err := successor.ask(peer.StatusRequest{Position: last, Patience: 2 * patience, LeadFollows: true}); err != nil {
		return err
	}
	await(ctx, c.config.Handover, time.Until(drainBy), func(h *core.Handover) bool { return h.Drained(term) })
	return c.transfer(ctx, term, to)
}

// transfer waits even if ctx ends, since Raft drops every proposal until the transfer succeeds or lapses.
func (c *Coordinator) transfer(ctx context.Context, term lockstep.Term, to lockstep.MemberID) error {
	self, election := c.config.Self, c.config.ElectionTimeout
	if state := c.raft(); state.Term != term || state.Leader != self {
		return errors.New("was not asked, since there has been an election")
	}
	c.config.Handover.Do(func(h *core.Handover) { h.SetSuccessor(to) })
	defer c.config.Handover.Do(func(h *core.Handover) { h.SetSuccessor(0) })
	c.config.Transfer(to)
	if !await(c.running, c.config.Observed, election+election/5, func(o *core.Observation) bool { return o.Raft.Term != term }) {
		return errors.New("did not stand for election")
	}
	// A new leader may need this member for its first commit.
	await(ctx, c.config.Observed, max(retryTime, 4*election), func(o *core.Observation) bool {
		return o.Raft.Leader != 0 && o.Raft.BatchTerm >= o.Raft.Term
	})
	if leader := c.raft().Leader; leader == 0 || leader == self {
		return errors.New("lost the election")
	}
	return nil
}

// await reports whether a condition came about in time.
func await[Part any](ctx context.Context, part core.Guarded[Part], limit time.Duration, holds func(*Part) bool) bool {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	return part.Await(ctx, holds) == nil
}
