package measure

import (
	"slices"

	"github.com/lockstep-rsm/lockstep"
)

// A summary names this many of the busiest sessions, and this many others that are not simply connected.
const busiestSessions, troubledSessions = 5, 10

// states are in the order in which they need an operator.
var states = []lockstep.ClientState{
	lockstep.StateBlocked, lockstep.StateThrottled, lockstep.StateDisconnected, lockstep.StateAway, lockstep.StateClosing, lockstep.StateConnected,
}

// Sessions sums up a leader's sessions, in a size that does not depend on their number.
type Sessions struct {
	// Counts has each state that some session is in.
	Counts []StateCount
	// Named are the busiest, and then some in trouble. Others counts the rest.
	Named  []lockstep.ClientInfo
	Others int64
}

// StateCount is how many sessions are in a state.
type StateCount struct {
	State lockstep.ClientState
	Count int64
}

// SumUp takes all sessions, the busiest first.
func SumUp(all []lockstep.ClientInfo) *Sessions {
	busiest := min(len(all), busiestSessions)
	s := &Sessions{Named: slices.Clone(all[:busiest])}
	for _, state := range states {
		count := StateCount{State: state}
		for i, session := range all {
			if session.State != state {
				continue
			}
			count.Count++
			if i >= busiest && state != lockstep.StateConnected && len(s.Named) < busiest+troubledSessions {
				s.Named = append(s.Named, session)
			}
		}
		if count.Count > 0 {
			s.Counts = append(s.Counts, count)
		}
	}
	s.Others = int64(len(all) - len(s.Named))
	return s
}
