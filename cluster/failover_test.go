package cluster_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
)

func TestASessionOutlivesItsLeader(t *testing.T) {
	t.Parallel()
	r := startRig(t, rigOptions{realDisk: true})
	s := r.Dial()
	r.say(s, "before")

	old := r.Leader()
	r.Stop(old)
	r.say(s, "after")

	status, err := client.Status(r.ctx, r.ClientConfig())
	require.NoError(t, err)
	require.Equal(t, client.Unreachable, status.Members[old-1].Role)
	r.Restart(old)
	r.requireJournal("init", "open 1", "before", "after")
}

func TestAReplyThatTheDeadLeaderNeverSentArrivesOnce(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{})
		s := r.Dial()
		old, g := r.Leader(), r.newGate()
		r.probes[old].onMessage.Store(new(func(string) {
			g.pass()
			panic("out of luck")
		}))

		r.send(s, "pay")
		for _, id := range r.others(old) {
			r.await("a follower has applied it", func() bool { return slices.Contains(r.probes[id].journal(), "pay") })
		}
		g.open()
		err := r.Wait(old)
		require.ErrorContains(t, err, `in session 1, on message 1: "out of luck"`)
		require.ErrorContains(t, err, "OnSessionMessage", "the stack")

		r.expect(s, "pay")
		r.say(s, "next")
		r.probes[old].onMessage.Store(nil)
		r.Restart(old)
		r.requireJournal("init", "open 1", "pay", "next")
	})
}

func TestLoadIsExactlyOnceThroughStopsAndPartitions(t *testing.T) {
	t.Parallel()
	for name, nodes := range map[string]int{"three nodes": 3, "five nodes": 5} {
		t.Run(name, func(t *testing.T) {
			testkit.RunSimulated(t, func(t *testing.T) {
				r := startRig(t, rigOptions{nodes: nodes, configure: func(c *cluster.Config) { c.SnapshotBytes = 256 << 10 }})
				loads := []*load{r.startLoad(), r.startLoad(), r.startLoad()}
				advance := func() {
					for _, l := range loads {
						l.advance()
					}
				}
				for range 3 {
					leader := r.Leader()
					r.Stop(leader)
					advance()
					r.Restart(leader)
					advance()

					leader = r.Leader()
					r.Partition(append(r.others(leader)[:nodes/2-1], leader)...)
					advance()
					r.Heal()

					r.Restart(r.follower())
					advance()
				}
				for _, l := range loads {
					l.finish()
				}
				r.snapshot()
				for _, l := range loads {
					require.Equal(t, l.sent, r.probes[1].loads(l.session.ID()))
				}
			})
		})
	}
}

func TestALeaderWithoutAQuorumStepsDownAndTheClientCarriesOn(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{})
		s := r.Dial()
		leader := r.Leader()
		stale, fast := r.others(leader)[0], r.others(leader)[1]
		r.Stop(stale)
		r.say(s, "without the stale one")
		committed := r.Sync()

		r.Stop(fast)
		r.send(s, "without a quorum")
		r.await("the leader steps down", func() bool { return r.Node(leader).Status().Role == client.Follower })
		require.False(t, r.Node(leader).Status().Ready)
		require.GreaterOrEqual(t, r.Node(leader).Status().CommitPosition, committed)
		require.NotContains(t, r.probes[leader].everHandled(), "without a quorum")

		r.Restart(stale)
		r.expect(s, "without a quorum")
		r.requireJournal("init", "open 1", "without the stale one", "without a quorum")
	})
}

func TestAClientWaitsOutAFullRestart(t *testing.T) {
	t.Parallel()
	for name, nodes := range map[string]int{"one node": 1, "three nodes": 3} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := startRig(t, rigOptions{nodes: nodes, realDisk: true})
			s, l := r.Dial(), r.startLoad()
			l.advance()

			r.Stop(r.Members()...)
			r.send(s, "while all are down")
			r.Restart(r.Members()...)

			r.expect(s, "while all are down")
			l.advance()
			l.finish()
			for _, id := range r.Members() {
				fromImage, _ := r.probes[id].sinceStart()
				require.False(t, fromImage, "a plain stop takes no snapshot")
				require.EqualValues(t, 1, r.probes[id].terminated.Load())
			}
			r.requireJournal("init", "open 1", "open 2", "while all are down", "close 2: closed by the client")
		})
	}
}

func TestALeaderWhoseServiceHangsHandsOver(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{configure: func(c *cluster.Config) { c.StallTimeout = 200 * time.Millisecond }})
		s := r.Dial()
		hung := r.Leader()
		g := r.hang(hung)

		r.say(s, "first", "second")
		require.NotContains(t, r.probes[hung].everHandled(), "first")

		g.open()
		r.requireJournal("init", "open 1", "first", "second")
	})
}

func TestAFollowerWhoseServiceHangsHoldsUpNothing(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{configure: func(c *cluster.Config) { c.StallTimeout = time.Second }})
		l := r.startLoad()
		followers := r.others(r.Leader())
		g := r.hang(followers[0])

		r.await("the service hangs", g.reached.Load)
		l.advance()
		r.Restart(followers[1])
		l.advance()
		l.finish()

		g.open()
		r.snapshot()
		require.Equal(t, l.sent, r.probes[followers[0]].loads(l.session.ID()))
	})
}

func TestANodeWhoseServiceLagsTooFarStops(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{configure: func(c *cluster.Config) {
			c.StallTimeout = time.Second
			if c.ID == 3 {
				c.MaxLagBytes = 1 << 20
			}
		}})
		g := r.hang(3)
		l := r.startLoad()
		r.await("the node turns clients away", func() bool {
			l.advance()
			status, err := client.Status(r.ctx, r.ClientConfig())
			return err == nil && status.Members[2].Role == client.Unreachable && !r.Node(3).Status().Ready
		})
		g.open()

		require.ErrorContains(t, r.Wait(3), "max_lag_bytes")
		l.advance()
		l.finish()
	})
}

func TestAJumpOfTheClockEndsNeitherTermNorSession(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{nodes: 1})
		s := r.Dial()
		r.say(s, "timer 1 1h")
		term := r.Node(1).Status().Term

		r.advanceClock(24 * time.Hour)
		r.expect(s, "fired 1")

		// Cluster time does not go back with the clock, so a timer that is due by it needs no wait.
		r.advanceClock(-48 * time.Hour)
		r.say(s, "timer 2 0s")
		r.expect(s, "fired 2")
		require.Equal(t, term, r.Node(1).Status().Term)
	})
}

func TestCloseWaitsForAHookThatOutlastsAShortStallTimeout(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		const stall = 100 * time.Millisecond
		r := startRig(t, rigOptions{nodes: 1, configure: func(c *cluster.Config) { c.StallTimeout = stall }})
		g, node := r.hang(1), r.Node(1)
		r.send(r.Dial(), "slow")
		r.await("the hook runs", g.reached.Load)

		closed := make(chan error, 1)
		go func() { closed <- node.Close() }()
		r.requireNoOpen(3 * stall)
		g.open()
		require.NoError(t, <-closed)
	})
}
