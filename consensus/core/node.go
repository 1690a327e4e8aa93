package core

import (
	"cmp"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/ids"
)

// node is what all parts of the core know of their member, and where they leave their output.
type node struct {
	config Config
	self   lockstep.MemberID
	Observation
	out Output

	// voters and otherVoters are in id order.
	voters, otherVoters []lockstep.MemberID
	hasPeers            bool
	lowOnSpace          bool
	// logHung and eventsWaited are from Health. The second is how long the streams' store has finished no write.
	logHung      bool
	eventsWaited time.Duration
	// roundTrip is to the nearest majority of the voters, without queueing. It is 0 if that is not known.
	roundTrip time.Duration

	// leadership is nil unless this member leads, and has neither diverged nor stopped.
	leadership *leadership
	// successor is set while Raft transfers the lead to it.
	successor lockstep.MemberID
	// diverged is set once a majority agrees against this replica. It serves nobody from then on.
	diverged *lockstep.Divergence
	stopped  bool
}

// setMembers returns the replicas that vote.
func (n *node) setMembers(votes map[ids.Replica]bool) (voters []ids.Replica) {
	n.voters, n.otherVoters, n.hasPeers = nil, nil, false
	for _, replica := range slices.Sorted(maps.Keys(votes)) {
		other := replica.Member() != n.self
		n.hasPeers = n.hasPeers || (other && !replica.IsInvitation())
		if !votes[replica] {
			continue
		}
		voters = append(voters, replica)
		if other {
			n.otherVoters = append(n.otherVoters, replica.Member())
		}
		// A joiner passes through the past, in which its member id may have been another replica's.
		if other || replica == n.config.Tally.Self {
			n.voters = append(n.voters, replica.Member())
		}
	}
	slices.Sort(n.voters)
	slices.Sort(n.otherVoters)
	return voters
}

// leading returns the leadership if it is that of a term.
func (n *node) leading(term lockstep.Term) *leadership {
	if l := n.leadership; l != nil && l.term == term {
		return l
	}
	return nil
}

// turnsClientsAway is true while Raft waits for a log that hangs. It then sends no heartbeats, so the others elect
// another leader, and it cannot step down.
func (n *node) turnsClientsAway() bool { return n.logHung && len(n.otherVoters) > 0 }

func (n *node) asLeader() (*leadership, error) {
	switch {
	case n.leadership != nil && !n.turnsClientsAway():
		return n.leadership, nil
	case n.Raft.Leader == n.self:
		return nil, &NotLeader{} // it is stopping, or its log hangs
	}
	return nil, &NotLeader{Leader: cmp.Or(n.Raft.Leader, n.successor)}
}

func (n *node) resign() {
	if l := n.leadership; l != nil {
		n.leadership = nil
		l.end(n.successor)
	}
}

func (n *node) command(c control.Command) { n.out.Commands = append(n.out.Commands, c) }

func (n *node) stop(cause error) {
	if n.out.Stop == nil {
		n.out.Stop = cause
	}
}

func (n *node) log(level slog.Level, message string, attrs ...any) {
	n.out.Lines = append(n.out.Lines, Line{Level: level, Message: message, Attrs: attrs})
}

func (n *node) info(message string, attrs ...any) { n.log(slog.LevelInfo, message, attrs...) }

func (n *node) warn(message string, attrs ...any) { n.log(slog.LevelWarn, message, attrs...) }
