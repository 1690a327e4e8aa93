package service

import "github.com/lockstep-rsm/lockstep/internal/control"

// Sessions returns every session, closed ones too, in id order. It is for a caller that drives the agent
// with DoWork, between two calls: package servicetest.
func (a *ClusteredServiceAgent) Sessions() []control.Session {
	sessions := make([]control.Session, len(a.replica.sessions.ordered))
	for i, s := range a.replica.sessions.ordered {
		sessions[i] = s.state()
	}
	return sessions
}
