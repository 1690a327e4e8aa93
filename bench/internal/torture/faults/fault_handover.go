package faults

import (
	"context"
	"time"

	"github.com/lockstep-rsm/lockstep/cluster/client"
)

func init() {
	addFault("handover", func(s *stage) {
		s.note("")
		for range 3 {
			s.transfer(oneOf(s.random, 0, oneOf(s.random, s.members...)))
			s.wait(0, 200*time.Millisecond)
		}
	})
	// A handover takes some milliseconds, so the kill falls before it, within it or just after.
	addFault("handover-kill", func(s *stage) {
		leader, successor := s.leader(), oneOf(s.random, s.members...)
		if leader == 0 || leader == successor {
			leader = oneOf(s.random, s.members...)
		}
		victim := s.slots([]client.MemberID{oneOf(s.random, leader, successor)})
		s.note("to %d, killing %s", successor, victim[0].name)
		ended := make(chan struct{})
		go func() {
			defer close(ended)
			s.transfer(successor)
		}()
		s.wait(0, 20*time.Millisecond)
		s.kill(victim...)
		s.wait(0, 500*time.Millisecond)
		s.start(victim...)
		<-ended
	})
	addFault("restart-all", func(s *stage) {
		s.note("")
		s.end(s.slots(s.members), (*child).finish)
		s.start(s.slots(s.members)...)
	})
}

// transfer may be declined, or lose its leader, while another fault runs. But it must get an answer.
func (s *stage) transfer(to client.MemberID) {
	if err := s.within("a handover", func(ctx context.Context) error {
		if handover, err := client.TransferLeader(ctx, s.operator, to); err == nil && handover.From != handover.To {
			s.history.Record(handover)
		}
		return ctx.Err()
	}); err != nil {
		s.fail(err)
	}
}
