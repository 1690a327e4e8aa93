package faults

import (
	"context"
	"slices"
	"time"

	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
)

func init() { addFault("leave-behind", leaveBehind) }

// leaveBehind cuts a minority off until the leader has trimmed what they need next, so that they are sent
// a snapshot. Now and then they are killed at about the time when that arrives.
func leaveBehind(s *stage) {
	few, rest := s.split(s.minority())
	s.note("%v", few)
	lift := s.impose(testkit.Rule{Match: testkit.Around(few, rest), Refuse: true})
	// The first is after all that the minority can have. The others let the log be trimmed past it.
	mark := s.trySnapshot()
	for i := 0; i < 2 && mark > 0; i++ {
		s.wait(50*time.Millisecond, 100*time.Millisecond)
		s.trySnapshot()
	}
	s.until(time.Second, func() bool {
		return slices.ContainsFunc(s.statuses(), func(m client.MemberStatus) bool { return m.Role == client.Leader && m.FirstPosition > mark })
	})
	lift()
	if s.random.IntN(3) == 0 {
		s.wait(20*time.Millisecond, 120*time.Millisecond)
		s.kill(s.slots(few)...)
		s.start(s.slots(few)...)
	}
}

// trySnapshot gives up, since a fault must end by itself even if another has taken the majority away.
func (s *stage) trySnapshot() client.Position {
	ctx, cancel := context.WithTimeout(s.ctx, 1500*time.Millisecond)
	defer cancel()
	position, _ := client.Snapshot(ctx, s.operator)
	return position
}
