package faults

import (
	"slices"
	"time"

	"github.com/lockstep-rsm/lockstep/cluster/client"
)

func init() {
	addFault("clock-forward", func(s *stage) { s.stepMinority(1) })
	addFault("clock-back", func(s *stage) { s.stepMinority(-1) })
	// A cluster that starts while all its clocks are wrong has nothing else to go by.
	register(fault{name: "clock-all", lone: true, run: func(s *stage) {
		if err := s.awaitAllReady(); err != nil {
			s.fail(err)
		}
		victims, _ := s.split(s.majority() + s.random.IntN(len(s.members)-s.majority()+1))
		step := s.clockStep(oneOf(s.random, 1, 1, -1))
		s.note("%v by %v", victims, step)
		s.setClocks(victims, step)
		s.wait(300*time.Millisecond, 3*time.Second)
		s.setClocks(nil, 0)
	}})
}

func (s *stage) clockStep(way int) time.Duration {
	return time.Duration(way) * s.between(0, oneOf(s.random, 300*time.Millisecond, time.Minute, 48*time.Hour, 365*24*time.Hour))
}

// stepMinority leaves half of its steps in place, so that later leaders, and restarts, have a wrong clock.
func (s *stage) stepMinority(way int) {
	victims, _ := s.split(s.minority())
	step := s.clockStep(way)
	s.note("%v by %v", victims, step)
	s.setClocks(victims, step)
	s.wait(0, 1500*time.Millisecond)
	if s.random.IntN(2) == 0 {
		s.setClocks(nil, 0)
	}
}

// setClocks puts all the others right. It does that first, so that two minorities do not add up.
func (s *stage) setClocks(wrong []client.MemberID, offset time.Duration) {
	s.clocks.Lock()
	defer s.clocks.Unlock()
	for _, id := range s.members {
		if !slices.Contains(wrong, id) {
			s.setClock(id, 0)
		}
	}
	for _, id := range wrong {
		s.setClock(id, offset)
	}
}
