package faults

import (
	"time"

	"github.com/lockstep-rsm/lockstep/bench/internal/torture/history"
	"github.com/lockstep-rsm/lockstep/cluster/client"
)

func init() {
	addFault("stop-nodes", func(s *stage) {
		victims, _ := s.split(oneOf(s.random, 1, 1, s.majority()))
		s.note("%v", victims)
		defer s.freezeNodes(victims...)()
		s.linger(rarely)
	})
	// This can outlast the shortest session timeout.
	addFault("stop-clients", func(s *stage) {
		victim := oneOf(s.random, s.crowds...)
		s.note("%s", victim.name)
		defer s.impair(history.Impaired{Crowd: victim.name})()
		defer freeze(victim)()
		s.wait(200*time.Millisecond, 3*time.Second)
	})
}

func (s *stage) freezeNodes(members ...client.MemberID) (thaw func()) {
	end, thawAll := s.unfit(members...), freeze(s.slots(members)...)
	return func() {
		thawAll()
		end()
	}
}

func freeze(slots ...*slot) (thaw func()) {
	var thaws []func()
	for _, s := range slots {
		thaws = append(thaws, s.child.Load().instance.freeze())
	}
	return func() {
		for _, thawOne := range thaws {
			thawOne()
		}
	}
}
