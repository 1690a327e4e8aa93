package process

import (
	"context"
	"slices"
	"time"

	"github.com/lockstep-rsm/lockstep/bench/internal/torture/check"
	"github.com/lockstep-rsm/lockstep/bench/internal/torture/workload"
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
		s.suspensions.Add(1)
		defer s.suspensions.Add(-1)
		s.act("a suspension", client.Suspend)
		s.wait(0, 700*time.Millisecond)
		s.act("the end of a suspension", client.Resume)
	})
}

// endLateSuspensions runs until the end. A client repeats a request whose connection broke, so the first copy
// of a Suspend can arrive after the Resume.
func (r *rig) endLateSuspensions() {
	_ = check.Poll(r.ctx, time.Second, func() bool {
		if r.suspensions.Load() == 0 && slices.ContainsFunc(r.statuses(), func(m client.MemberStatus) bool { return m.Role == client.Leader && m.Suspended }) {
			_, _ = client.Resume(r.ctx, workload.Reach(r.addresses)) // it is tried again
		}
		return false
	})
}

// act must succeed, since any fault that runs beside it ends by itself.
func (s *stage) act(what string, action func(context.Context, client.Config) (client.Position, error)) {
	if err := s.within(what, func(ctx context.Context) error {
		_, err := action(ctx, workload.Reach(s.addresses))
		return err
	}); err != nil {
		s.fail(err)
	}
}
