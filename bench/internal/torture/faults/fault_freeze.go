package faults

import (
	"time"
)

func init() {
	addFault("stop-nodes", func(s *stage) {
		victims, _ := s.split(oneOf(s.random, 1, 1, s.majority()))
		s.note("%v", victims)
		defer freeze(s.slots(victims)...)()
		s.last()
	})
	// This can outlast the shortest session timeout.
	addFault("stop-clients", func(s *stage) {
		victim := oneOf(s.random, s.crowds...)
		s.note("%s", victim.name)
		defer freeze(victim)()
		s.wait(200*time.Millisecond, 3*time.Second)
	})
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
