package engine

import (
	"context"
	"time"

	pb "github.com/lni/dragonboat/v4/raftpb"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/dial"
)

// Dragonboat has no call to start an election or to raise the term. The engine does both with messages.

const (
	// The pause before each copy of a TimeoutNow doubles from firstTimeoutNow up to timeoutNowInterval.
	firstTimeoutNow    = timeoutNowInterval / 16
	timeoutNowInterval = 2 * time.Millisecond
	// onlyVoterPoll is how often the only voter checks that it still leads.
	onlyVoterPoll = 500 * time.Millisecond
	raiseTermPoll = 20 * time.Millisecond
	// standAsideTimeouts is the number of election timeouts within which every other voter stands.
	standAsideTimeouts = 2
)

// SetFit says whether this member is well enough to lead. One that is not stands for election only after the others have
// had their turn. It must stand in the end, since it may have the longest log, and it votes as ever.
func (e *Engine) SetFit(fit bool) { e.messenger.unfit.Store(!fit) }

// IsFit is true unless SetFit has last said otherwise.
func (e *Engine) IsFit() bool { return !e.messenger.unfit.Load() }

func (g *messenger) standsAside() bool {
	return g.unfit.Load() && g.leader.silence() < standAsideTimeouts*g.electionTimeout
}

// repeatTimeoutNow delivers a leader's TimeoutNow again and again, until this member has stood for election.
//
// Dragonboat ignores one that finds an entry committed and not yet applied, and the leader, which sends no other,
// then drops proposals for a whole election timeout. No drain can rule that out, since a commit index may
// arrive just ahead of the TimeoutNow. To Raft, the copies are duplicates from the network.
// They end well before the leader gives the transfer up.
func (g *messenger) repeatTimeoutNow(order pb.Message) {
	g.running.Go(func() {
		deadline := time.Now().Add(g.electionTimeout / 2)
		pause := firstTimeoutNow
		for dial.Pause(g.ctx, pause) && uint64(g.log.State().Term) <= order.Term && !time.Now().After(deadline) {
			g.deliver(batchOf(order))
			pause = min(2*pause, timeoutNowInterval)
		}
	})
}

// campaignWhenAlone spares the only voter the wait for an election timeout, which is set for the cluster that it may become.
func (g *messenger) campaignWhenAlone() {
	for {
		membership, changed := g.membership.get()
		var again <-chan time.Time
		switch {
		case !membership.IsOnlyVoter(g.self):
		case g.leader.inTouch() != 0:
			again = time.After(onlyVoterPoll)
		default:
			g.deliver(batchOf(pb.Message{Type: pb.TimeoutNow, From: uint64(g.self), To: uint64(g.self)}))
			again = time.After(g.electionTimeout / electionTicks)
		}
		select {
		case <-g.ctx.Done():
			return
		case <-changed:
		case <-again:
		}
	}
}

// raiseTerm relies on Raft taking the term of any message from a later one.
func (g *messenger) raiseTerm(ctx context.Context, term lockstep.Term) error {
	for g.log.State().Term < term {
		g.deliver(batchOf(pb.Message{Type: pb.NoOP, From: uint64(g.self), To: uint64(g.self), Term: uint64(term)}))
		if !dial.Pause(ctx, raiseTermPoll) {
			return ctx.Err()
		}
	}
	return nil
}
