package faults

import (
	"cmp"
	"slices"
	"time"

	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/datadir"
)

func init() {
	addFault("hung-disk", func(s *stage) {
		victims, _ := s.split(s.minority())
		defer s.sicken(victims, ailment{Dir: s.anyDir()})()
		s.linger(2)
	})
	addFault("slow-disk", func(s *stage) {
		victims, _ := s.split(s.minority())
		slowest := oneOf(s.random, healthySyncDelay, time.Second)
		if s.random.IntN(3) == 0 {
			victims, slowest = s.members, healthySyncDelay
		}
		defer s.sicken(victims, ailment{Dir: s.anyDir(), Delay: s.between(slowest/8, slowest)})()
		s.linger(2)
	})
	addFault("slow-hooks", func(s *stage) {
		victims, _ := s.split(s.minority())
		delay := oneOf(s.random, 0, s.between(5*time.Millisecond, 50*time.Millisecond), s.between(50*time.Millisecond, time.Second))
		if s.random.IntN(4) == 0 {
			victims, delay = s.members, healthyHookDelay
		}
		defer s.sicken(victims, ailment{Hooks: true, Delay: delay})()
		s.linger(2)
	})
	addFault("far-behind", farBehind)
}

// farBehind gives a follower a backlog that would take its service minutes, though its log is whole. Then the leader is
// away for long enough that the follower may win an election.
func farBehind(s *stage) {
	leader := s.leader()
	followers := slices.DeleteFunc(slices.Clone(s.members), func(id client.MemberID) bool { return id == leader })
	victim := oneOf(s.random, followers...)
	defer s.sicken([]client.MemberID{victim}, ailment{Hooks: true, Delay: 2 * time.Second})()
	s.wait(1200*time.Millisecond, 2*time.Second)
	if leader != 0 && s.random.IntN(2) == 0 {
		s.kill(s.nodes[leader])
		s.wait(0, 300*time.Millisecond)
		s.start(s.nodes[leader])
	} else if leader != 0 {
		thaw := s.freezeNodes(leader)
		s.wait(700*time.Millisecond, 900*time.Millisecond)
		thaw()
	}
	// Mostly another wins, and the rest would only be slow-hooks again.
	s.wait(500*time.Millisecond, 700*time.Millisecond)
	if s.leader() == victim {
		s.outlastBound()
	}
}

func (s *stage) anyDir() string {
	return oneOf(s.random, "", "", datadir.LogDir, datadir.StreamDir, datadir.ImageDir)
}

// sicken notes the fault, and gives members an ailment until cure is called.
func (s *stage) sicken(victims []client.MemberID, a ailment) (cure func()) {
	part, healthy := cmp.Or(a.Dir, "disk"), healthySyncDelay
	if a.Hooks {
		part, healthy = "hooks", healthyHookDelay
	}
	if a.Delay == 0 {
		s.note("%s of %v: hung", part, victims)
	} else {
		s.note("%s of %v: %v late", part, victims, a.Delay)
	}
	end := func() {}
	if a.Delay == 0 || a.Delay > healthy {
		end = s.unfit(victims...)
	}
	for _, node := range s.slots(victims) {
		node.changeAilments(func(all []ailment) []ailment { return append(all, a) })
	}
	return func() {
		for _, node := range s.slots(victims) {
			node.changeAilments(func(all []ailment) []ailment {
				i := slices.Index(all, a)
				return slices.Delete(all, i, i+1)
			})
		}
		end()
	}
}
