package faults

import (
	"github.com/lockstep-rsm/lockstep/internal/testkit"
)

func init() {
	// The switch of a minority, of a majority or of the clients is dead. TCP backs off meanwhile.
	addFault("drop", func(s *stage) {
		these, others := s.split(oneOf(s.random, s.minority(), s.minority(), s.majority()))
		switch s.random.IntN(4) {
		case 0:
			these, others = clients, s.members
		case 1, 2:
			others = s.everyone()
		}
		s.note("between %v and %v", these, others)
		defer s.impose(testkit.Rule{Match: testkit.Around(these, others), Drop: true})()
		s.linger(2)
	})
	// The workload writes some tens of kilobytes a second, so some of these links keep up and some do not.
	addFault("slow-link", func(s *stage) {
		few, rest := s.split(s.minority())
		rule := testkit.Rule{Match: testkit.Around(few, rest)}
		rule.BytesPerSecond = 8 << 10 << s.random.IntN(7)
		s.note("%d bytes a second between %v and %v", rule.BytesPerSecond, few, rest)
		defer s.impose(rule)()
		s.linger(2)
	})
}
