package consensus

import (
	"context"
	"slices"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/core"
	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/ids"
)

// This file is all that the rest of a node sees of the module. Nothing here is on the message path.

// Parts are those of the core, each for the feature that drives it.
type Parts struct {
	// Observed is the latest of Raft and the agent. It is only to be read, and waited for.
	Observed     core.Guarded[core.Observation]
	Confirmation core.Guarded[core.Confirmation]
	Clock        core.Guarded[core.Clock]
	Health       core.Guarded[core.Health]
	Handover     core.Guarded[core.Handover]
	Snapshots    core.Guarded[core.Snapshots]
	Lag          core.Guarded[core.Lag]
}

// Parts returns those of this module.
func (m *Module) Parts() Parts {
	c := m.core
	return Parts{
		Observed: guard(m, c.Observed()), Confirmation: guard(m, &c.Confirmation), Clock: guard(m, &c.Clock),
		Health: guard(m, &c.Health), Handover: guard(m, &c.Handover), Snapshots: guard(m, &c.Snapshots), Lag: guard(m, &c.Lag),
	}
}

type guarded[Part any] struct {
	module *Module
	part   *Part
}

func guard[Part any](m *Module, part *Part) guarded[Part] {
	return guarded[Part]{module: m, part: part}
}

func (g guarded[Part]) Do(input func(*Part)) {
	g.module.step(func(*core.Core) { input(g.part) })
	signal(g.module.config.View.changed) // a wait may be over, or a timer due at another time
}

func (g guarded[Part]) Read(read func(*Part)) { g.module.read(func(*core.Core) { read(g.part) }) }

func (g guarded[Part]) Await(ctx context.Context, holds func(*Part) bool) error {
	return g.module.await(ctx, func(*core.Core) bool { return holds(g.part) })
}

// Started is closed once the service has started and has joined the log.
func (m *Module) Started() <-chan struct{} { return m.started }

// Diverged reports whether this replica has been outvoted, and so must serve nobody. It does not take the lock.
func (m *Module) Diverged() bool { return m.diverged.Load() != nil }

// Stalled reports whether output has waited a second for confirmation. It does not take the lock.
func (m *Module) Stalled() bool { return m.stalled.Load() }

// Lagging reports whether subscribers and watchers would do better on another member. It does not take the lock.
func (m *Module) Lagging() bool { return m.lagging.Load() }

// SetMembers takes each new membership: every replica, and whether it votes.
func (m *Module) SetMembers(votes map[ids.Replica]bool) {
	m.confirmer.apply(func(c *core.Core) core.Verdict { return c.SetMembers(votes) })
}

// SetLowOnSpace says whether the disk is too full for this member to take messages.
func (m *Module) SetLowOnSpace(low bool) { m.read(func(c *core.Core) { c.SetLowOnSpace(low) }) }

// Leading returns the term that this member leads, or else a *core.NotLeader.
func (m *Module) Leading() (term lockstep.Term, err error) {
	m.read(func(c *core.Core) { term, err = c.Leading() })
	return term, err
}

// Connections counts the sessions' connections to this leader, and those of a principal's that wait for their session.
// On a follower it returns a *core.NotLeader.
func (m *Module) Connections(principal string) (all, waiting int, err error) {
	m.read(func(c *core.Core) { all, waiting, err = c.Connections(principal) })
	return all, waiting, err
}

// Clients describes every session, the busiest first, or returns a *core.NotLeader.
func (m *Module) Clients() (clients []lockstep.ClientInfo, err error) {
	m.read(func(c *core.Core) { clients, err = c.Clients() })
	slices.SortFunc(clients, lockstep.BusiestFirst)
	return clients, err
}

// Request queues an action, if this member still leads a term. The function that it returns waits until this member
// has applied the action, or has ceased to lead.
func (m *Module) Request(term lockstep.Term, request batch.ClusterActionRequest) (wait func() (control.ActionApplied, error), err error) {
	var action *core.Action
	m.step(func(c *core.Core) { action, err = c.Request(term, request) })
	return func() (applied control.ActionApplied, err error) {
		_ = m.await(context.Background(), func(*core.Core) bool { return action.Done() }) // a stop ends the action too
		m.read(func(*core.Core) { applied, err = action.Result() })
		return applied, err
	}, err
}
