package handover

import (
	"context"

	"github.com/lockstep-rsm/lockstep/consensus/core"
	"github.com/lockstep-rsm/lockstep/consensus/peer"
)

// Answer gives this member's fitness to lead, for a status call. The context ends when the caller hangs up, which a
// leader that has said that the lead follows does once it knows the outcome.
func (c *Coordinator) Answer(call context.Context, request peer.StatusRequest) (fitness core.Fitness, wantsLead bool) {
	if request.Patience > 0 {
		await(call, c.config.Handover, min(request.Patience, core.CatchUpTime), func(h *core.Handover) bool {
			return !h.Fitness(request.Position).Obstacle.Passes()
		})
	}
	var expectation uint64
	c.config.Handover.Read(func(h *core.Handover) {
		fitness, wantsLead = h.Fitness(request.Position), c.config.Preferred == c.config.Self && !h.HasSteppedAside()
		if request.LeadFollows && fitness.Obstacle.MayLead() {
			expectation = h.ExpectLead()
		}
	})
	if expectation != 0 {
		context.AfterFunc(call, func() { c.config.Handover.Do(func(h *core.Handover) { h.CancelExpectation(expectation) }) })
	}
	return fitness, wantsLead
}

// AwaitExpectedLead waits for the election that this member has agreed to stand in, if any. Clients are sent here
// before it is won, and would otherwise be sent away again.
func (c *Coordinator) AwaitExpectedLead(ctx context.Context) {
	if core.Get(c.config.Handover, (*core.Handover).ExpectsLead) {
		await(ctx, c.config.Handover, core.CatchUpTime, func(h *core.Handover) bool { return !h.ExpectsLead() })
	}
}
