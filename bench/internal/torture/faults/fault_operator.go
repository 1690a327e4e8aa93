package faults

import (
	"context"
	"time"

	"github.com/lockstep-rsm/lockstep/bench/internal/torture/history"
	"github.com/lockstep-rsm/lockstep/cluster/client"
)

func init() {
	addFault("snapshot", func(s *stage) {
		s.note("")
		for range 3 {
			s.act("a snapshot", client.Snapshot)
			s.wait(0, 200*time.Millisecond)
		}
	})
	addFault("suspend", func(s *stage) {
		s.note("")
		defer s.impair(history.Impaired{Suspended: true})()
		s.act("a suspension", client.Suspend)
		s.wait(0, 700*time.Millisecond)
		s.act("the end of a suspension", client.Resume)
	})
}

// act must succeed, since any fault that runs beside it ends by itself.
func (s *stage) act(what string, action func(context.Context, client.Config) (client.Position, error)) {
	if err := s.within(what, func(ctx context.Context) error {
		_, err := action(ctx, s.operator)
		return err
	}); err != nil {
		s.fail(err)
	}
}
