package consensus

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

// A handover finds a successor while the leader still serves. Only then does it drain the pipeline, see the
// successor catch up, have Raft transfer the lead, and verify that. Clients wait during those four steps alone.

const (
	// firstPatience is how long a successor has to catch up. It doubles with each attempt, up to catchUpTime.
	firstPatience = 100 * time.Millisecond
	// handoverTime is for how long new attempts are made.
	handoverTime = 5 * time.Second
	handoverPoll = 500 * time.Microsecond
)

// handoverState is a module's part in handovers, at either end.
type handoverState struct {
	// turn is held by the one handover that may be under way.
	turn chan struct{}
	// urged is signalled while the leader is stuck or has diverged.
	urged chan struct{}

	// The rest is under Module.mu.

	// stuck says why this node's service cannot lead, if it cannot.
	stuck string
	// successor is set while Raft transfers the lead to it.
	successor ids.Member
	// succession is set while this node expects the lead, and closed when that wait is over.
	succession chan struct{}
	leaving    bool
	// steppedAside is set from when this node is asked to give up the lead until it has it again.
	steppedAside bool
}

// handover is one wish to give up the lead.
type handover struct {
	why string
	// among limits the successors. With none, any other voter will do.
	among []ids.Member
	// once is for a caller that tries again by itself.
	once bool
}

// HandOver gives the lead to a voter, or with 0 to any that is fit, and returns the new leader once its term
// has begun. If it fails with a declination, this node goes on leading.
func (m *Module) HandOver(ctx context.Context, to ids.Member) (ids.Member, error) {
	h := handover{why: "an operator asked for it"}
	switch member, votes := m.roster.Standing(to); {
	case to == 0:
	case to == m.member:
		return to, m.asLeader(func(*leadership) {})
	case !member:
		return 0, declined("there is no member %d; the voters are %v", to, m.roster.Voters())
	case !votes:
		return 0, declined("member %d does not vote, so it cannot lead", to)
	default:
		h.among = []ids.Member{to}
	}
	leader, err := m.handOver(ctx, h)
	if err == nil {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.handover.steppedAside = m.leader != m.member
	}
	return leader, err
}

func (m *Module) serveTransfer(call *adminCall) (any, error) {
	var args wire.TransferArgs
	if err := call.decode(&args); err != nil {
		return nil, err
	}
	leader, err := m.HandOver(call.ctx, args.To)
	return wire.Handover{From: m.member, To: leader, Term: m.view.get().term}, err
}

func (m *Module) handOver(ctx context.Context, h handover) (ids.Member, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(m.ctx, cancel)()
	select {
	case m.handover.turn <- struct{}{}:
		defer func() { <-m.handover.turn }()
	case <-ctx.Done():
		return 0, errDeposed
	}
	deadline := time.Now().Add(handoverTime)
	for patience := firstPatience; ; patience = min(2*patience, catchUpTime) {
		before := m.view.get()
		if before.leader != m.member {
			return 0, &redirection{address: m.roster.Address(before.leader).Client}
		}
		to, err := m.chooseSuccessor(ctx, h.among, patience)
		if err == nil {
			err = m.passLead(ctx, before.term, to, patience)
		}
		switch after := m.view.get(); {
		case after.leader != m.member && after.leader != 0 && (len(h.among) == 0 || slices.Contains(h.among, after.leader)):
			m.logger.Info("handed over", "leader", after.leader, "term", after.term, "reason", h.why)
			return after.leader, nil
		case ctx.Err() != nil:
			return 0, errDeposed
		case after.leader != m.member:
		case h.once || errors.As(err, new(lastingObstacle)) || time.Now().After(deadline):
			return 0, declined("the lead stays with member %d, since %w", m.member, err)
		default:
			// Clients are served between two attempts.
			pause(ctx, 2*patience)
		}
	}
}

// passLead is one attempt. It returns nil only if another member leads.
func (m *Module) passLead(ctx context.Context, term ids.Term, to ids.Member, patience time.Duration) error {
	err := m.interview(ctx, to, func(ask asker) error {
		defer m.setDraining(term, false)
		if !m.setDraining(term, true) {
			return lastingObstacle{errors.New("is shutting down with the rest of the cluster")}
		}
		// What is still in flight after this is Raft's to finish, or the client's to send again.
		await(ctx, patience, func() bool { return m.drained(term) })
		if _, err := ask(question{Position: m.log.CommitPosition(), Patience: patience, Final: true}); err != nil {
			return err
		}
		return m.transfer(ctx, term, to)
	})
	if err != nil {
		return fmt.Errorf("member %d %w", to, err)
	}
	return nil
}

// setDraining reports false if a shutdown is on its way, which a new term would only put in doubt.
func (m *Module) setDraining(term ids.Term, draining bool) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	l := m.leading(term)
	if l == nil {
		return true // a leader that has diverged has no pipeline
	}
	l.sequencer.draining = draining
	signal(m.view.changed)
	return !l.sequencer.shutDown || m.handover.stuck != ""
}

// drained also waits for a working service, so that clients and operators get the answers that are due.
func (m *Module) drained(term ids.Term) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	l := m.leading(term)
	if l == nil {
		return true
	}
	m.propose(l)
	s := l.sequencer
	return s.firstUncommitted >= s.nextNumber && (m.handover.stuck != "" || (s.unconfirmed() == 0 && len(l.actions) == len(s.actions)))
}

// transfer waits even if ctx ends, since Raft drops every proposal until the transfer succeeds or lapses.
func (m *Module) transfer(ctx context.Context, term ids.Term, to ids.Member) error {
	if state := m.view.get(); state.term != term || state.leader != m.member {
		return errors.New("was not asked, since there has been an election")
	}
	m.setSuccessor(to)
	defer m.setSuccessor(0)
	m.raft.TransferLeadership(to)
	election := m.config.Engine.ElectionTimeout
	if !await(m.ctx, election+election/5, func() bool { return m.view.get().term != term }) {
		return errors.New("did not stand for election")
	}
	// A new leader may need this node for its first commit.
	await(ctx, max(handoverTime, 4*election), func() bool {
		state := m.view.get()
		return state.leader != 0 && state.batchTerm >= state.term
	})
	if leader := m.view.get().leader; leader == 0 || leader == m.member {
		return errors.New("lost the election")
	}
	return nil
}

func (m *Module) setSuccessor(to ids.Member) {
	m.mu.Lock()
	defer m.mu.Unlock()
	// The end of the term must be acted on while it is still known where its clients should go.
	m.followLeader(m.view.get())
	m.handover.successor = to
	signal(m.view.changed)
}

// await reports whether a condition came about in time. It polls, so that no other path pays for handovers.
func await(ctx context.Context, limit time.Duration, met func() bool) bool {
	for start := time.Now(); !met(); time.Sleep(max(handoverPoll, min(time.Since(start)/20, sweepInterval))) {
		if ctx.Err() != nil || time.Since(start) > limit {
			return false
		}
	}
	return true
}

func pause(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
