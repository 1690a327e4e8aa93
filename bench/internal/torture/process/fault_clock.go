package process

import "time"

func init() {
	addFault("clock-forward", func(s *stage) { s.stepClocks(false) })
	addFault("clock-back", func(s *stage) { s.stepClocks(true) })
}

// stepClocks leaves half of its steps in place, so that later leaders disagree about the time.
func (s *stage) stepClocks(back bool) {
	victims, _ := s.split(1 + s.random.IntN(len(s.members)))
	step := s.between(0, oneOf(s.random, 300*time.Millisecond, time.Minute, 48*time.Hour))
	if back {
		step = -step
	}
	s.note("%v by %v", victims, step)
	base := s.latestClockOffset()
	for _, id := range victims {
		s.setClock(id, base+step)
	}
	if s.wait(0, 600*time.Millisecond); s.random.IntN(2) == 0 {
		for _, id := range s.members {
			s.setClock(id, s.latestClockOffset())
		}
	}
}
