package cluster_test

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
	"github.com/lockstep-rsm/lockstep/service"
)

func (r *rig) sendQuirk(s *client.Session) {
	r.t.Helper()
	_, err := s.Call(r.ctx, []byte("quirk"))
	require.NoError(r.t, err)
}

func TestAReplicaWhoseOutputDiffersIsFencedWhileClientsGoOn(t *testing.T) {
	for name, choose := range map[string]func(*rig) cluster.MemberID{"a follower": (*rig).follower, "the leader": (*rig).Leader} {
		t.Run(name, func(t *testing.T) {
			testkit.RunSimulated(t, func(t *testing.T) {
				r := startRig(t, rigOptions{})
				l, s, odd := r.startLoad(), r.Dial(), choose(r)
				r.awaitReady(odd)
				r.probes[odd].quirk.Store(1)
				before := r.Sync()
				r.sendQuirk(s)
				after := r.Node(r.Leader()).Status().CommitPosition

				var finding *cluster.Divergence
				since := time.Now()
				require.ErrorAs(t, r.Wait(odd), &finding)
				t.Logf("it stopped %v after the reply", time.Since(since))
				assert.Equal(t, r.others(odd), finding.Majority)
				assert.True(t, before < finding.By && finding.By <= after && finding.After < finding.By, "%v is not within %d to %d", finding, before, after)
				_, err := r.disk.Stat(filepath.Join(r.Dir(odd), "diverged", "state.image"))
				require.NoError(t, err)
				l.advance()

				r.probes[odd].quirk.Store(0)
				require.ErrorIs(t, r.TryRestart(odd), cluster.ErrDiverged)
				require.NoError(t, r.disk.RemoveAll(filepath.Join(r.Dir(odd), "diverged")))
				r.Restart(odd)
				l.finish()
				r.snapshot()
			})
		})
	}
}

func TestAReplicaWhoseImageDiffersIsFenced(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{})
		odd := r.follower()
		r.awaitReady(odd)
		r.probes[odd].imageQuirk.Store(1)
		at := r.act(client.Snapshot)
		var finding *cluster.Divergence
		require.ErrorAs(t, r.Wait(odd), &finding)
		assert.Equal(t, cluster.Divergence{Image: true, By: at, Majority: r.others(odd)}, *finding)
	})
}

func TestNoClientHearsFromALeaderThatGoesWrong(t *testing.T) {
	for name, mistake := range map[string]func(service.Cluster, *service.ClientSession){
		"another reply": func(_ service.Cluster, s *service.ClientSession) { s.Offer([]byte("slap")) },
		"no reply":      func(service.Cluster, *service.ClientSession) {},
		"two replies":   func(_ service.Cluster, s *service.ClientSession) { s.Offer([]byte("slip")); s.Offer([]byte("slip")) },
		"a close":       func(_ service.Cluster, s *service.ClientSession) { s.Offer([]byte("slip")); s.Close(1, "") },
		"an event": func(c service.Cluster, s *service.ClientSession) {
			s.Offer([]byte("slip"))
			_ = c.Publish("s", []byte("wrong"))
		},
	} {
		t.Run(name, func(t *testing.T) {
			testkit.RunSimulated(t, func(t *testing.T) {
				r := startRig(t, rigOptions{})
				l, s, leader := r.startLoad(), r.Dial(), r.Leader()
				r.say(s, "publish s 1 1")
				events := r.subscribe(r.via(leader), client.Cursor{})
				r.expectEvents(events, 1, 1)
				r.probes[leader].mistake.Store(&mistake)

				r.send(s, "slip")
				r.send(s, "publish s 2 1")
				r.expect(s, "slip", "publish s 2 1")
				r.expectEvents(events, 2, 3)
				require.ErrorIs(t, r.Wait(leader), cluster.ErrDiverged)
				r.say(s, "on the same session")
				l.finish()
			})
		})
	}
}

// requireSilence waits until the leader says that its output has been held back for a while.
func (r *rig) requireSilence(s *client.Session, why string) {
	r.t.Helper()
	r.await("the leader says that "+why, func() bool {
		return slices.ContainsFunc(r.Running(), func(id cluster.MemberID) bool {
			status := r.Node(id).Status()
			return status.Role == client.Leader && strings.Contains(status.Waiting, why)
		})
	})
	ctx, cancel := context.WithTimeout(r.ctx, 10*time.Millisecond)
	defer cancel()
	reply, err := s.Receive(ctx)
	require.ErrorIs(r.t, err, context.DeadlineExceeded, "the client got %q", reply.Payload)
}

func TestOutputWaitsUntilASecondServiceHasComputedIt(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{})
		s, leader := r.Dial(), r.Leader()
		followers := r.others(leader)
		events := r.subscribe(r.via(leader), client.Cursor{})
		g := r.hang(followers[0])
		r.Stop(followers[1])
		r.send(s, "publish s 1 1")

		r.requireSilence(s, fmt.Sprintf("it waits for members %d and %d", followers[0], followers[1]))
		status := r.Node(leader).Status()
		assert.Less(t, status.ConfirmedPosition, status.AppliedPosition)
		ctx, cancel := context.WithTimeout(r.ctx, 50*time.Millisecond)
		defer cancel()
		_, err := events.Receive(ctx)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		_, err = r.reader(r.via(leader)).Query(ctx, []byte("s"))
		require.Error(t, err)

		g.open()
		r.expect(s, "publish s 1 1")
		r.expectEvents(events, 1, 1)
	})
}

func TestIgnoreDivergenceGoesWithoutConfirmation(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{configure: func(c *cluster.Config) { c.IgnoreDivergence = true }})
		s := r.Dial()
		for _, id := range r.others(r.Leader()) {
			r.hang(id)
		}
		r.say(s, "from the leader alone")
	})
}

func (r *rig) awaitSuspension(want bool) (status client.MemberStatus) {
	r.t.Helper()
	r.await("the suspension has changed", func() bool {
		status = r.Node(r.Leader()).Status()
		return status.Suspended == want
	})
	return status
}

func TestWithNoMajorityNothingIsToldUntilOneBuildRunsEverywhere(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{})
		s := r.Dial()
		for id, p := range r.probes {
			p.quirk.Store(int64(id))
		}
		r.send(s, "quirk")
		r.requireSilence(s, "the replicas differ in their output")
		assert.Contains(t, r.awaitSuspension(true).SuspendedFor, "differ in their output")

		r.Stop(r.Members()...)
		for _, p := range r.probes {
			p.quirk.Store(9)
		}
		r.Restart(r.Members()...)
		r.expect(s, "quirk9")
		r.awaitSuspension(false)
		r.say(r.Dial(), "trading again")
	})
}

func TestAMemberThatComesBackSettlesADisputeBetweenTheOthers(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{})
		s := r.Dial()
		followers := r.others(r.Leader())
		r.Stop(followers[0])
		r.probes[followers[1]].quirk.Store(1)
		r.send(s, "quirk")
		r.requireSilence(s, fmt.Sprint("it waits for member ", followers[0]))

		r.Restart(followers[0])
		r.expect(s, "quirk0")
		require.ErrorIs(t, r.Wait(followers[1]), cluster.ErrDiverged)
		r.say(s, "trading again")
	})
}

func TestTheImageOfADivergedTakerIsNotCopied(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		d := startDelegation(t, func(*delegation, cluster.MemberID) error { return nil }, func(c *cluster.Config) { c.IgnoreDivergence = true })
		odd := d.followers[0]
		d.probes[odd].quirk.Store(1)
		d.sendQuirk(d.session)
		d.awaitImages(d.grow(), d.leader, odd)
		assert.NotEqual(t, d.Node(odd).Status().ImageDigest, d.Node(d.leader).Status().ImageDigest)
		assert.NotZero(t, d.taken[d.followers[1]].Load())
	})
}

func TestAnImageFromAMemberThatThenDivergesIsReplaced(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		d := startDelegation(t, func(*delegation, cluster.MemberID) error { return nil })
		odd := d.followers[0]
		d.awaitReady(odd)
		d.probes[odd].quirk.Store(1)
		d.say(d.session, "remember")
		d.awaitImages(d.grow(), d.Members()...)
		require.NotZero(t, d.taken[odd].Load())

		before := d.Sync()
		d.send(d.session, "recall")
		d.expect(d.session, "recall0")
		require.ErrorIs(t, d.Wait(odd), cluster.ErrDiverged)
		d.awaitImages(before+1, d.Running()...)
		d.Restart(d.Running()...)
		d.send(d.session, "recall")
		d.expect(d.session, "recall0")
	})
}
