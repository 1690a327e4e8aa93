package service

import (
	"fmt"

	"github.com/lockstep-rsm/lockstep/internal/control"
)

// serviceAdapter hands the consensus module's local commands to the agent.
type serviceAdapter struct {
	commands <-chan control.Command
	agent    *ClusteredServiceAgent
	// held is the command that woke the parked agent.
	held control.Command
}

// Poll handles at most one command, and returns how many it handled.
func (s *serviceAdapter) Poll() (int, error) {
	command := s.held
	s.held = nil
	if command == nil {
		select {
		case command = <-s.commands:
		default:
			return 0, nil
		}
	}
	switch c := command.(type) {
	case control.JoinLog:
		return 1, s.agent.onJoinLog(c)
	case control.TakeSnapshot:
		s.agent.wantsSnapshot = true
		s.agent.takeWantedSnapshot()
	case control.KeepEvidence:
		c.Save(s.agent.writeImage)
	case control.TerminationPosition:
		s.agent.terminateAt = min(s.agent.terminateAt, c.Position)
	case control.Describe:
		return 1, s.agent.replica.describe(c.Visit)
	default:
		return 1, fmt.Errorf("unknown command %T from the consensus module", command)
	}
	return 1, nil
}
