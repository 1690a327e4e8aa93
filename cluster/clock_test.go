package cluster_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
)

const year = 365 * 24 * time.Hour

func (r *rig) awaitSkew(id cluster.MemberID, want time.Duration) {
	r.t.Helper()
	r.await("the status shows the skew", func() bool { return (r.Node(id).Status().ClockSkew - want).Abs() < time.Minute })
}

// requireTimeRuns also fails if another timer has fired.
func (r *rig) requireTimeRuns(s *client.Session) {
	r.t.Helper()
	r.say(s, "timer 9 20ms")
	r.expect(s, "fired 9")
}

func TestAWrongClockMovesNeitherTimersNorRetention(t *testing.T) {
	leader, all := func(r *rig) []cluster.MemberID { return []cluster.MemberID{r.Leader()} }, (*rig).Members
	for name, c := range map[string]struct {
		wrong func(*rig) []cluster.MemberID
		by    time.Duration
	}{"the leader's is ahead": {leader, year}, "the leader's is behind": {leader, -year}, "all are ahead": {all, year}, "all are behind": {all, -year}} {
		t.Run(name, func(t *testing.T) {
			testkit.RunSimulated(t, func(t *testing.T) {
				r := startDamageRig(t, rigOptions{})
				s := r.Dial()
				r.say(s, "timer 1 1h", "publish s 2 1")
				r.snapshot()
				wrong := c.wrong(r.rig)
				for _, id := range wrong {
					r.probes[id].skew.Store(int64(c.by))
				}
				for _, id := range wrong {
					r.awaitSkew(id, c.by)
					r.await("it warns", func() bool { return r.logged(id, "clock is far from cluster time") == 1 })
				}
				r.requireTimeRuns(s)
				r.snapshot()
				r.Restart(r.Leader())
				r.requireTimeRuns(s)

				for _, id := range wrong {
					r.probes[id].skew.Store(0)
					r.awaitSkew(id, 0)
				}
				r.Restart(r.Members()...)
				r.requireTimeRuns(s)
				r.expectEvents(r.subscribe(r.ClientConfig(), client.Cursor{}), 1, 2)
			})
		})
	}
}

func TestAClusterThatStartsWithOneWrongClockGoesByTheOthers(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{configure: func(c *cluster.Config) { c.PreferredLeader = 2 }})
		s := r.Dial()
		r.say(s, "timer 1 1h")
		r.Stop(r.Members()...)
		r.probes[2].skew.Store(int64(year))
		r.Restart(2, 3)
		r.await("the member with the wrong clock leads", func() bool { return r.Leader() == 2 })
		r.requireTimeRuns(s)
		r.Restart(1)
		r.awaitSkew(2, year)
		r.requireTimeRuns(s)
	})
}

func TestTimersRunWhenTheStoredTimeIsInTheFuture(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{})
		s := r.Dial()
		r.advanceClock(year)
		r.say(s, "timer 1 1h")
		r.snapshot()
		r.Stop(r.Members()...)
		r.advanceClock(-year)
		r.Restart(r.Members()...)
		r.requireTimeRuns(s)
		r.awaitSkew(r.Leader(), -year)
	})
}

func TestAcceptingTheClocksTakesAMajoritysTime(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{})
		s := r.Dial()
		r.say(s, "timer 1 1h", "timer 2 100h")
		r.probes[r.Leader()].skew.Store(int64(year))
		r.skew.Store(int64(2 * time.Hour))
		accepted, err := client.AcceptClock(r.ctx, r.ClientConfig())
		require.NoError(t, err)
		assert.WithinDuration(t, time.Now().Add(2*time.Hour), accepted, time.Minute)
		r.expect(s, "fired 1")
		r.requireTimeRuns(s)
	})
}
