package faults

import "time"

func init() {
	addFault("kill-one", func(s *stage) { s.killNodes(1) })
	addFault("kill-majority", func(s *stage) { s.killNodes(s.majority()) })
	addFault("kill-all", func(s *stage) { s.killNodes(len(s.members)) })
	addFault("kill-clients", func(s *stage) {
		victim := oneOf(s.random, s.crowds...)
		s.note("%s", victim.name)
		for range 1 + s.random.IntN(3) {
			s.wait(0, 600*time.Millisecond)
			s.kill(victim)
			s.wait(0, 100*time.Millisecond)
			s.start(victim)
		}
	})
	addFault("restart", func(s *stage) {
		victims, _ := s.split(1)
		s.note("%v", victims)
		s.end(s.slots(victims), (*child).finish)
		s.start(s.slots(victims)...)
	})
}

// killNodes now and then harms the disk of one, or kills them again while they recover.
func (s *stage) killNodes(count int) {
	victims, _ := s.split(count)
	s.note("%v", victims)
	nodes := s.slots(victims)
	s.kill(nodes...)
	if count < s.majority() {
		s.linger(rarely)
	} else {
		s.last()
	}
	if s.random.IntN(3) == 0 {
		if unlock := s.tryLockMembers(); unlock != nil {
			defer unlock()
			s.harm(oneOf(s.random, victims...), "", func() { s.start(nodes...) })
			return
		}
	}
	s.start(nodes...)
	if s.random.IntN(3) == 0 {
		s.wait(0, 150*time.Millisecond)
		s.kill(nodes...)
		s.start(nodes...)
	}
}
