package cluster_test

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
)

// shortSession is a session timeout that a test can outwait, and that a live client still meets.
const shortSession = 2 * time.Second

func withShortSessions(c *cluster.Config) { c.SessionTimeout = shortSession }

// requireNoOpen requires that no session can be opened for half as long again as a timeout.
func (r *rig) requireNoOpen(timeout time.Duration) {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.ctx, timeout*3/2)
	defer cancel()
	_, err := client.Dial(ctx, r.ClientConfig())
	require.ErrorIs(r.t, err, context.DeadlineExceeded)
}

// shutDown returns once every running member has stopped by itself.
func (r *rig) shutDown() {
	r.t.Helper()
	ctx, cancel := context.WithCancel(r.ctx)
	answered := make(chan struct{})
	config := r.ClientConfig()
	// A leader that is deposed at the wrong moment carries out the shutdown without answering.
	go func() {
		defer close(answered)
		_, _ = client.Shutdown(ctx, config)
	}()
	for _, id := range r.Running() {
		require.NoError(r.t, r.Wait(id))
	}
	cancel()
	<-answered
}

func TestSuspensionHoldsMessagesTimersAndExpiryAcrossFailover(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{configure: withShortSessions})
		s, gone := r.Dial(), r.Dial()
		r.say(s, "timer 1 1h")
		r.act(client.Suspend)

		r.send(s, "held")
		r.send(gone, "withdrawn")
		require.Error(t, abandon(gone))
		r.advanceClock(2 * time.Hour)
		r.snapshot()
		old := r.Leader()
		r.Stop(old)
		require.True(t, r.Node(r.Leader()).Status().Suspended)
		r.Restart(old)
		r.requireNoOpen(shortSession)
		r.requireJournal("init", "open 1", "open 2", "timer 1 1h")

		r.act(client.Resume)
		r.expect(s, "fired 1", "held")
		r.awaitEvent("close 2: expired")
		r.say(s, "still here")
	})
}

func TestShutdownSnapshotsEveryNodeAndSessionsGoOn(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{})
		s := r.Dial()
		r.say(s, "before")
		r.Sync()

		r.shutDown()
		r.send(s, "after")
		r.Restart(r.Members()...)

		r.expect(s, "after")
		r.requireJournal("init", "open 1", "before", "after")
		for id, p := range r.probes {
			fromImage, handled := p.sinceStart()
			require.True(t, fromImage, "member %d", id)
			require.Equal(t, []string{"after"}, handled, "member %d", id)
			require.EqualValues(t, 1, p.terminated.Load(), "member %d", id)
		}
	})
}

func TestShutdownNeedsNeitherEveryNodeNorASnapshotAndIsNotReplayed(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{})
		s := r.Dial()
		r.Stop(r.follower())
		r.say(s, "before")
		for _, p := range r.probes {
			p.beforeSnapshot(func() error { return errors.New("no room") })
		}

		r.shutDown()
		r.Restart(r.Members()...)

		r.say(s, "after")
		r.awaitEvent("after")
		for _, p := range r.probes {
			fromImage, _ := p.sinceStart()
			require.False(t, fromImage)
			p.onSnapshot.Store(nil)
		}
		r.requireJournal("init", "open 1", "before", "after")
	})
}

func TestShutdownStopsTheOthersIfItsLeaderDies(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{})
		s := r.Dial()
		r.Sync()
		old := r.Leader()
		gates := map[cluster.MemberID]*gate{}
		for id, p := range r.probes {
			g := r.newGate()
			gates[id] = g
			p.beforeSnapshot(func() error {
				g.pass()
				if id == old {
					runtime.Goexit()
				}
				return nil
			})
		}
		ctx, withdraw := context.WithCancel(r.ctx)
		answered := make(chan error)
		go func() {
			_, err := client.Shutdown(ctx, r.ClientConfig())
			answered <- err
		}()
		for _, g := range gates {
			r.await("the shutdown's snapshot has begun", g.reached.Load)
		}
		withdraw()
		require.ErrorIs(t, <-answered, context.Canceled)

		gates[old].open()
		require.ErrorContains(t, r.Wait(old), "a hook ended")
		r.await("another node leads", func() bool {
			return slices.ContainsFunc(r.Running(), func(id cluster.MemberID) bool { return r.Node(id).Status().Role == client.Leader })
		})
		for _, id := range r.others(old) {
			gates[id].open()
			require.NoError(t, r.Wait(id))
		}

		r.probes[old].onSnapshot.Store(nil)
		r.Restart(r.Members()...)
		r.say(s, "after")
		r.requireJournal("init", "open 1", "after")
	})
}
