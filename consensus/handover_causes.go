package consensus

import (
	"context"
	"errors"

	"github.com/lockstep-rsm/lockstep/internal/confirm"
	"github.com/lockstep-rsm/lockstep/internal/ids"
)

// Leave prepares for Close: this node accepts no handover from here on, and hands over if it leads. It
// gives up at once if the others are down or leaving too.
func (m *Module) Leave(ctx context.Context) {
	m.mu.Lock()
	m.handover.leaving = true
	m.mu.Unlock()
	m.awaitSuccession(ctx)
	if len(m.otherVoters()) == 0 {
		return
	}
	if _, err := m.handOver(ctx, handover{why: "this node is stopping"}); errors.As(err, new(declination)) {
		m.logger.Info("stopping without a handover", "error", err)
	}
}

// relinquish hands over whenever the loop finds that this node's service cannot lead.
func (m *Module) relinquish() {
	// A handover starts goroutines, so none may be under way, or begin, once Close has ceased to wait.
	defer func() { m.handover.turn <- struct{}{} }()
	for warned := ids.Term(0); ; {
		select {
		case <-m.ctx.Done():
			return
		case <-m.handover.urged:
		}
		m.mu.Lock()
		h, term := handover{why: m.handover.stuck, once: true}, m.term
		if verdict := m.divergence.verdict.Load(); verdict != nil {
			h.why, h.among = confirm.ErrDiverged.Error(), verdict.Majority
		}
		m.mu.Unlock()
		if h.why == "" {
			continue
		}
		if _, err := m.handOver(m.ctx, h); errors.As(err, new(declination)) {
			if warned != term {
				warned = term
				m.logger.Warn("no other member can take the lead yet", "reason", h.why, "error", err)
			}
			pause(m.ctx, firstPatience)
		}
	}
}

// setStuck is called each sweep.
func (m *Module) setStuck(why string) {
	if why != "" && m.handover.stuck == "" {
		m.logger.Warn("another member is asked to lead", "reason", why, "position", m.agent.progress.Applied)
	}
	if m.handover.stuck = why; why != "" {
		signal(m.handover.urged)
	}
}
