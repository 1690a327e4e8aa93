package faults

import (
	"context"
	"time"

	"github.com/lockstep-rsm/lockstep/bench/internal/torture/history"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/dial"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
)

// What is slower than these is not healthy. With no more than these on every member, clients must still be served.
const (
	healthyLinkDelay = 50 * time.Millisecond
	healthySyncDelay = 80 * time.Millisecond
	healthyHookDelay = 2 * time.Millisecond
)

// impair records what a fault takes away from now until end is called. Every fault must, but for the nodes that it kills
// or stops, and the links on which it calls impose.
func (s *stage) impair(what history.Impaired) (end func()) {
	what.Cause, what.From = s.fault.name, history.Now()
	return func() {
		what.To = history.Now()
		s.history.Record(what)
	}
}

func (s *stage) unfit(members ...client.MemberID) (end func()) {
	return s.impair(history.Impaired{Unfit: members})
}

// impose puts a rule in force on the network.
func (s *stage) impose(rule testkit.Rule) (lift func()) {
	if !rule.Hold && !rule.Refuse && !rule.Drop && rule.BytesPerSecond == 0 && rule.Delay <= healthyLinkDelay {
		return s.network.Impose(rule)
	}
	var links [][2]client.MemberID
	for _, from := range s.everyone() {
		for _, to := range s.everyone() {
			if from != to && rule.Match(testkit.Link{From: from, To: to}) {
				links = append(links, [2]client.MemberID{from, to})
			}
		}
	}
	end, liftRule := s.impair(history.Impaired{Links: links}), s.network.Impose(rule)
	return func() {
		liftRule()
		end()
	}
}

// everyone is the clients and the members.
func (r *rig) everyone() []client.MemberID {
	return append([]client.MemberID{testkit.Clients}, r.members...)
}

// recordStarvation records what is impaired whenever the machine holds this process up, which is a fault that nobody has
// asked for. It times many short naps, so that one long pause shows, and so does too small a share of the processor. It
// returns when the context ends.
func recordStarvation(ctx context.Context, what history.Impaired, record history.Recorder) {
	const naps, nap, starved = 25, 20 * time.Millisecond, 750 * time.Millisecond
	what.Cause, what.To = "starvation", history.Now()
	for ctx.Err() == nil {
		for range naps {
			dial.Pause(ctx, nap)
		}
		what.From, what.To = what.To, history.Now()
		if time.Duration(what.To-what.From) > starved {
			record(what)
		}
	}
}
