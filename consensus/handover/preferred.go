package handover

import (
	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/core"
	"github.com/lockstep-rsm/lockstep/internal/dial"
)

// The lead moves to a preferred member only if the leader's config and that member's own both name it. So
// a member that was given the lead for this reason never passes it on for the same, whatever the configs say.

// These count looks at the preferred member, of which there is one each election timeout.
const (
	// steadyLooks in a row must find it fit. That doubles each time that it fails to take or to keep the lead.
	steadyLooks  = 10
	maxDoublings = 7
	// settledLooks as the leader make up for all that.
	settledLooks = 200
)

// preference decides when the preferred member is to be trusted with the lead.
type preference struct{ fit, led, doublings int }

// sawLeader is called at each look that finds a leader.
func (p *preference) sawLeader(preferred bool) {
	switch {
	case preferred:
		p.fit = 0
		p.led++
	case p.led >= settledLooks:
		*p = preference{}
	case p.led > 0:
		p.setBack()
	}
}

func (p *preference) setBack() { *p = preference{doublings: min(p.doublings+1, maxDoublings)} }

// sawFit reports whether it is time to hand over.
func (p *preference) sawFit(fit bool) bool {
	p.fit++
	if !fit {
		p.fit = 0
	}
	return p.fit >= steadyLooks<<p.doublings
}

func (c *Coordinator) handOverToPreferred() {
	self, preferred, logger := c.config.Self, c.config.Preferred, c.config.Logger
	if preferred == 0 || preferred == self {
		return
	}
	var p preference
	var loggedIn lockstep.Term
	for dial.Pause(c.running, c.config.ElectionTimeout) {
		state := c.raft()
		if state.Leader != 0 {
			p.sawLeader(state.Leader == preferred)
		}
		_, votes := c.config.Roster.Standing(preferred)
		if state.Leader == self && !votes && loggedIn != state.Term {
			loggedIn = state.Term
			logger.Warn("preferred_leader names no voter, so it has no effect", "preferred", preferred, "voters", c.config.Roster.Voters())
		}
		if state.Leader != self || !votes {
			p.sawFit(false)
			continue
		}
		status, err := c.askIfFit(c.running, preferred, firstPatience)
		if err == nil && !status.WantsLead && loggedIn != state.Term {
			loggedIn = state.Term
			logger.Info("the preferred leader does not want the lead: it was asked to hand over, its commits were slow, or its own preferred_leader differs", "preferred", preferred)
		}
		own := core.Get(c.config.Handover, func(h *core.Handover) core.Fitness { return h.Fitness(0) })
		well := err == nil && status.Fitness.Obstacle == core.NoObstacle && !status.Fitness.Writes.IsClearlySlowerThan(own.Writes)
		if !p.sawFit(well && status.WantsLead) {
			continue
		}
		reason := core.Reason{Text: "it is the preferred leader", Among: []lockstep.MemberID{preferred}}
		if _, err := c.handOver(c.running, request{Reason: reason, once: true}); err != nil {
			logger.Info("the preferred leader did not take the lead", "error", err)
			p.setBack()
		} else {
			p.sawLeader(true)
		}
	}
}
