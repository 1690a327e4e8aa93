package handover

import (
	"context"
	"sync"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/core"
	"github.com/lockstep-rsm/lockstep/internal/dial"
)

// Transfer is an operator's request. It gives the lead to a voter, or with 0 to any that is fit, and returns the new
// leader once its term has begun. After a *core.Declined this member goes on leading.
func (c *Coordinator) Transfer(ctx context.Context, to lockstep.MemberID) (lockstep.MemberID, error) {
	r := request{Reason: core.Reason{Text: "an operator asked for it"}}
	switch member, votes := c.config.Roster.Standing(to); {
	case to == 0:
	case to == c.config.Self:
		if leader := c.raft().Leader; leader != to {
			return 0, &core.NotLeader{Leader: leader}
		}
		return to, nil
	case !member:
		return 0, core.Declinef("there is no member %d; the voters are %v", to, c.config.Roster.Voters())
	case !votes:
		return 0, core.Declinef("member %d does not vote, so it cannot lead", to)
	default:
		r.Among = []lockstep.MemberID{to}
	}
	leader, err := c.handOver(ctx, r)
	if err == nil {
		c.config.Handover.Do((*core.Handover).StepAside)
	}
	return leader, err
}

// GiveWay gives the lead to any voter that is fit, if this member has it, before work that it should not do as leader.
func (c *Coordinator) GiveWay(ctx context.Context, why string) {
	c.AwaitExpectedLead(ctx)
	_, _ = c.handOver(ctx, request{Reason: core.Reason{Text: why}}) // the work is done, or put off, whoever leads
}

// Leave prepares for a stop: this member accepts no handover from here on, and hands over if it leads. It
// gives up at once if the others are down or leaving too.
func (c *Coordinator) Leave(ctx context.Context) {
	c.config.Handover.Do((*core.Handover).Leave)
	c.AwaitExpectedLead(ctx)
	if len(c.candidates(request{})) == 0 {
		return
	}
	if _, err := c.handOver(ctx, request{Reason: core.Reason{Text: "this node is stopping"}}); core.IsDeclined(err) {
		c.config.Logger.Info("stopping without a handover", "error", err)
	}
}

// Run hands over when this member cannot lead, or when the preferred leader can. It returns once the node has stopped,
// and no handover is under way or can begin.
func (c *Coordinator) Run() {
	var running sync.WaitGroup
	running.Go(c.handOverWhenUnfit)
	running.Go(c.handOverToPreferred)
	running.Wait()
	<-c.running.Done()
	c.turn <- struct{}{}
}

func (c *Coordinator) handOverWhenUnfit() {
	var warnedIn lockstep.Term
	for {
		select {
		case <-c.running.Done():
			return
		case <-c.config.Wake:
		}
		term, reason := c.raft().Term, core.Get(c.config.Handover, (*core.Handover).Reason)
		if reason.Text == "" {
			continue
		}
		_, err := c.handOver(c.running, request{Reason: reason, once: true})
		if !core.IsDeclined(err) {
			continue
		}
		if warnedIn != term && !reason.Comparative {
			warnedIn = term
			c.config.Logger.Warn("no other member can take the lead yet", "reason", reason.Text, "error", err)
		}
		// A disk may be slow or full for days, on all members alike.
		pause := core.CatchUpTime / 2
		if reason.Stuck || reason.Among != nil {
			pause = firstPatience
		}
		dial.Pause(c.running, pause)
	}
}
