package consensus

import (
	"time"

	"github.com/lockstep-rsm/lockstep/internal/ids"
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
	if p.fit++; !fit {
		p.fit = 0
	}
	return p.fit >= steadyLooks<<p.doublings
}

func (m *Module) favourPreferred() {
	preferred := m.config.PreferredLeader
	if preferred == 0 || preferred == m.member {
		return
	}
	looks := time.NewTicker(m.config.Engine.ElectionTimeout)
	defer looks.Stop()
	var p preference
	for told := ids.Term(0); ; {
		select {
		case <-m.ctx.Done():
			return
		case <-looks.C:
		}
		state := m.view.get()
		if state.leader != 0 {
			p.sawLeader(state.leader == preferred)
		}
		_, votes := m.roster.Standing(preferred)
		if state.leader == m.member && !votes && told != state.term {
			told = state.term
			m.logger.Warn("preferred_leader names no voter, so it has no effect", "preferred", preferred, "voters", m.roster.Voters())
		}
		if state.leader != m.member || !votes {
			p.sawFit(false)
			continue
		}
		f, err := m.askFitness(m.ctx, preferred, firstPatience)
		if err == nil && !f.Preferred && told != state.term {
			told = state.term
			m.logger.Info("the preferred leader does not want the lead: it was asked to hand over, or its own preferred_leader differs", "preferred", preferred)
		}
		if !p.sawFit(err == nil && f.Preferred) {
			continue
		}
		if _, err := m.handOver(m.ctx, handover{why: "it is the preferred leader", among: []ids.Member{preferred}, once: true}); err != nil {
			m.logger.Info("the preferred leader did not take the lead", "error", err)
			p.setBack()
		} else {
			p.sawLeader(true)
		}
	}
}
