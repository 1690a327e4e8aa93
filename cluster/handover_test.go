package cluster_test

import (
	"context"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/cluster/clustertest"
	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
	"github.com/lockstep-rsm/lockstep/internal/wire"
	"github.com/lockstep-rsm/lockstep/service"
)

// withSteadyLeader keeps a busy machine from causing elections, which a test would take for handovers.
func withSteadyLeader(c *cluster.Config) { c.ElectionTimeout = time.Second }

func (r *rig) transfer(to cluster.MemberID) (client.Handover, error) {
	return client.TransferLeader(r.ctx, r.ClientConfig(), to)
}

func (r *rig) requireLeader(id cluster.MemberID, before client.MemberStatus, elections int) {
	r.t.Helper()
	require.Equal(r.t, id, r.Leader())
	require.EqualValues(r.t, int(before.Term)+elections, r.Node(id).Status().Term)
}

func TestHandoversUnderLoadLoseNothingAndTakeOneTermEach(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{configure: withSteadyLeader})
		loads := []*load{r.startLoad(), r.startLoad()}
		for i := range 8 {
			before := r.Node(r.Leader()).Status()
			to := []cluster.MemberID{0, r.others(before.ID)[0], 0, r.others(before.ID)[1]}[i%4]
			handover, err := r.transfer(to)
			require.NoError(t, err)
			require.Equal(t, before.ID, handover.From)
			require.NotEqual(t, before.ID, handover.To)
			require.Contains(t, []cluster.MemberID{0, handover.To}, to)
			require.Equal(t, before.Term+1, handover.Term)
			r.requireLeader(handover.To, before, 1)
			for _, l := range loads {
				l.advance()
			}
		}
		for _, l := range loads {
			l.finish()
		}
		r.snapshot()
		for _, l := range loads {
			require.Equal(t, l.sent, r.probes[1].loads(l.session.ID()))
		}
	})
}

func TestTheLeadGoesOnlyToAMemberThatIsFit(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{configure: func(c *cluster.Config) { c.ElectionTimeout = 500 * time.Millisecond }})
		s, before := r.Dial(), r.Node(r.Leader()).Status()
		hung, down := r.others(before.ID)[0], r.others(before.ID)[1]
		declines := func(to cluster.MemberID, reason string) {
			t.Helper()
			_, err := r.transfer(to)
			require.ErrorIs(t, err, client.ErrDeclined)
			require.ErrorContains(t, err, reason)
			r.say(s, "served")
			r.requireLeader(before.ID, before, 0)
		}
		handover, err := r.transfer(before.ID)
		require.NoError(t, err)
		require.Equal(t, client.Handover{From: before.ID, To: before.ID, Term: before.Term}, handover)
		declines(9, "there is no member 9")

		r.Stop(down)
		declines(down, "cannot be reached")
		r.Restart(down)
		r.Sync()
		g := r.hang(hung)
		r.say(s, "one service hangs at this")
		declines(hung, "has a service that is behind")

		handover, err = r.transfer(0)
		require.NoError(t, err)
		require.Equal(t, down, handover.To)
		g.open()
		r.say(s, "after")
	})
}

func TestAMemberThatIsTakingASnapshotIsPassedOver(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{configure: withSteadyLeader})
		others, g := r.others(r.Leader()), r.newGate()
		r.probes[others[0]].beforeSnapshot(func() error { g.pass(); return nil })
		r.act(client.Snapshot)
		r.await("the snapshot has begun", g.reached.Load)

		handover, err := r.transfer(0)
		require.NoError(t, err)
		require.Equal(t, others[1], handover.To)
	})
}

// The successor passes the interview, and then cannot store its vote.
func TestTheLeaderServesOnIfItsSuccessorDoesNotStand(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{configure: withSteadyLeader})
		s, before := r.Dial(), r.Node(r.Leader()).Status()
		successor, g := r.follower(), r.newGate()
		r.Sync()
		r.beforeDisk(func(op errorfs.Op) error {
			if op.Kind == errorfs.OpFileSyncData && r.inDir(op.Path, successor, "log") {
				g.pass()
			}
			return nil
		})
		outcome := make(chan error, 1)
		go func() {
			_, err := r.transfer(successor)
			outcome <- err
		}()
		r.await("the successor's disk hangs", g.reached.Load)
		r.say(s, "meanwhile")
		require.ErrorIs(t, <-outcome, client.ErrDeclined)
		r.say(s, "after")
		r.requireLeader(before.ID, before, 0)
		g.open()
		r.requireJournal("init", "open 1", "meanwhile", "after")
	})
}

func TestALeaderEndsAConnectionWithItsSuccessorsAddress(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{configure: withSteadyLeader})
		conn := r.connect(r.Node(r.Leader()).Status().Address)
		hello := wire.Connect{Connection: 1, Timeouts: batch.Timeouts{Disconnect: time.Hour}}
		_, err := conn.Write(slices.Concat([]byte(wire.Magic), []byte{wire.Version}, new(wire.Encoder).Connect(hello)))
		require.NoError(t, err)
		frames := wire.NewReader(conn)
		next := func() wire.Frame {
			for {
				frame, err := frames.Next(1 << 20)
				require.NoError(t, err)
				if frame.Kind != schema.BodyEgress {
					return frame
				}
			}
		}
		require.Equal(t, schema.BodyConnected, next().Kind)

		handover, err := r.transfer(0)
		require.NoError(t, err)
		last := next()
		require.Equal(t, schema.BodyRedirect, last.Kind)
		require.Equal(t, r.Node(handover.To).Status().Address, last.Redirect())
	})
}

func TestANonVoterIsNeverGivenTheLead(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		c := clustertest.Start(t, func() service.ClusteredService { return &recorder{probe: new(probe)} }, clustertest.Options{Simulate: true, Nodes: 1})
		standby := c.AddNonVoter()
		for to, reason := range map[cluster.MemberID]string{standby: "does not vote", 0: "there is no other voter"} {
			_, err := client.TransferLeader(t.Context(), c.ClientConfig(), to)
			require.ErrorIs(t, err, client.ErrDeclined)
			require.ErrorContains(t, err, reason)
		}
	})
}

func TestASuspensionOutlastsAHandover(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{})
		s := r.Dial()
		r.act(client.Suspend)
		r.send(s, "held")
		_, err := r.transfer(0)
		require.NoError(t, err)
		r.requireJournal("init", "open 1")
		r.act(client.Resume)
		r.expect(s, "held")
	})
}

func TestALeaderHasASuccessorByTheTimeThatShutdownReturns(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{configure: withSteadyLeader})
		l := r.startLoad()
		for range 3 {
			before := r.Node(r.Leader()).Status()
			require.NoError(t, r.Node(before.ID).Shutdown(r.ctx))
			require.True(t, slices.ContainsFunc(r.others(before.ID), func(id cluster.MemberID) bool {
				s := r.Node(id).Status()
				return s.Role == client.Leader && s.Term == before.Term+1
			}))
			l.advance()
			r.Restart(before.ID)
			r.Sync()
		}
		l.finish()
	})
}

func TestMembersThatAreShutDownTogetherAllStopAndLoseNothing(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{})
		s := r.Dial()
		for range 3 {
			r.say(s, "before")
			var stopping sync.WaitGroup
			for _, id := range r.Members() {
				node := r.Node(id)
				stopping.Go(func() { _ = node.Shutdown(r.ctx) }) // Restart checks the error
			}
			stopping.Wait()
			require.NoError(t, r.ctx.Err())
			r.Restart(r.Members()...)
		}
		r.say(s, "after")
		r.requireJournal("init", "open 1", "before", "before", "before", "after")
	})
}

func TestShutdownStopsALeaderThatFindsNoSuccessorInTime(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{})
		s, leader := r.Dial(), r.Leader()
		for _, id := range r.others(leader) {
			r.hang(id)
		}
		r.send(s, "only the leader gets past this")
		r.await("the leader has applied it", func() bool { return slices.Contains(r.probes[leader].journal(), "only the leader gets past this") })
		ctx, cancel := context.WithTimeout(r.ctx, 50*time.Millisecond)
		defer cancel()
		require.NoError(t, r.Node(leader).Shutdown(ctx))
		require.NoError(t, r.Wait(leader))
		r.send(s, "unapplied")
		require.Error(t, abandon(s))
	})
}

// requireSteadyLeader requires that the leader keeps its term, and serves without the pause that even a failed handover
// would cause. It needs simulated time, in which a reply takes only its packets' time.
func (r *rig) requireSteadyLeader(s *client.Session, during time.Duration) {
	r.t.Helper()
	r.say(s, "steady")
	before := r.Node(r.Leader()).Status()
	for end := time.Now().Add(during); time.Now().Before(end); time.Sleep(20 * time.Millisecond) {
		sent := time.Now()
		r.say(s, "steady")
		require.Less(r.t, time.Since(sent), 50*time.Millisecond)
	}
	r.requireLeader(before.ID, before, 0)
}

func TestThePreferredMemberGetsTheLeadOnceItHasCaughtUp(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{configure: func(c *cluster.Config) { c.PreferredLeader = 2 }})
		leads := func() bool { return r.Node(2).Status().Role == client.Leader }
		r.await("member 2 leads", leads)
		s := r.Dial()

		r.Stop(2)
		r.say(s, "missed")
		g := r.hang(2)
		r.Restart(2)
		r.await("its service hangs", g.reached.Load)
		r.requireSteadyLeader(s, 10*time.Second)
		g.open()
		r.await("member 2 leads again", leads)

		handover, err := r.transfer(0)
		require.NoError(t, err)
		r.requireSteadyLeader(s, 10*time.Second)
		require.Equal(t, handover.To, r.Leader(), "the operator's choice stands")
		r.say(s, "after")
	})
}

func TestConfigsThatPreferEachOtherDoNotFight(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startDamageRig(t, rigOptions{configure: func(c *cluster.Config) { c.PreferredLeader = c.ID%3 + 1 }})
		r.requireSteadyLeader(r.Dial(), 10*time.Second)
		require.Positive(t, r.logged(r.Leader(), "does not want the lead"), "the leader tells its operator")
	})
}
