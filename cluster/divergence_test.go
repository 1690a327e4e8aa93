package cluster_test

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
)

func (r *rig) sendQuirk(s *client.Session) {
	r.t.Helper()
	_, err := s.Call(r.ctx, []byte("quirk"))
	require.NoError(r.t, err)
}

func TestAReplicaWhoseOutputDiffersIsFencedWhileClientsGoOn(t *testing.T) {
	for name, choose := range map[string]func(*rig) cluster.MemberID{"a follower": (*rig).follower, "the leader": (*rig).Leader} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := startRig(t, rigOptions{})
			l, s, odd := r.startLoad(), r.Dial(), choose(r)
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
	}
}

func TestAReplicaWhoseImageDiffersIsFenced(t *testing.T) {
	t.Parallel()
	r := startRig(t, rigOptions{})
	odd := r.follower()
	r.probes[odd].imageQuirk.Store(1)
	r.Sync()
	at := r.act(client.Snapshot)
	var finding *cluster.Divergence
	require.ErrorAs(t, r.Wait(odd), &finding)
	assert.Equal(t, cluster.Divergence{Image: true, By: at, Majority: r.others(odd)}, *finding)
}

func TestAMemberThatReplaysOtherwiseIsFencedEvenInAnIdleCluster(t *testing.T) {
	t.Parallel()
	r := startRig(t, rigOptions{})
	r.sendQuirk(r.Dial())
	odd := r.follower()
	r.Sync()
	r.probes[odd].quirk.Store(1)
	r.Restart(odd)
	require.ErrorIs(t, r.Wait(odd), cluster.ErrDiverged)
}

func (r *rig) awaitSuspension(want bool) (status client.MemberStatus) {
	r.t.Helper()
	r.await("the suspension has changed", func() bool {
		status = r.Node(r.Leader()).Status()
		return status.Suspended == want
	})
	return status
}

func TestWithNoMajorityTheClusterSuspendsAndSaysWhy(t *testing.T) {
	t.Parallel()
	r := startRig(t, rigOptions{})
	for id, p := range r.probes {
		p.quirk.Store(int64(id))
	}
	r.sendQuirk(r.Dial())
	assert.Contains(t, r.awaitSuspension(true).SuspendedFor, "differ in their output")

	// One build on all of them replays alike, whatever each had recorded.
	r.Stop(r.Members()...)
	for _, p := range r.probes {
		p.quirk.Store(9)
	}
	r.Restart(r.Members()...)
	r.Sync()
	r.awaitSuspension(false)
	r.say(r.Dial(), "trading again")
}

func TestAMemberThatComesBackSettlesADisputeBetweenTheOthers(t *testing.T) {
	t.Parallel()
	r := startRig(t, rigOptions{})
	followers, s := r.others(r.Leader()), r.Dial()
	r.Stop(followers[0])
	r.probes[followers[1]].quirk.Store(1)
	r.sendQuirk(s)
	r.awaitSuspension(true)

	r.Restart(followers[0])
	require.ErrorIs(t, r.Wait(followers[1]), cluster.ErrDiverged)
	r.say(s, "trading again")
}

func TestTheImageOfADivergedTakerIsNotCopied(t *testing.T) {
	t.Parallel()
	d := startDelegation(t, func(*delegation, cluster.MemberID) error { return nil }, func(c *cluster.Config) { c.IgnoreDivergence = true })
	odd := d.followers[0]
	d.probes[odd].quirk.Store(1)
	d.sendQuirk(d.session)
	d.awaitImages(d.grow(), d.leader, odd)
	assert.NotEqual(t, d.Node(odd).Status().ImageDigest, d.Node(d.leader).Status().ImageDigest)
	assert.NotZero(t, d.taken[d.followers[1]].Load())
}

func TestAMemberThatWasBehindIsNotFencedByTheReportsOfAnEarlierBuild(t *testing.T) {
	t.Parallel()
	r := startRig(t, rigOptions{})
	s, behind := r.Dial(), r.follower()
	r.Stop(behind)
	for range 2 {
		before := r.Sync()
		r.sendQuirk(s)
		r.await("a checkpoint and two reports have followed", func() bool { return r.Sync() >= before+4 })
	}
	r.Stop(r.Members()...)
	for _, p := range r.probes {
		p.quirk.Store(9)
	}
	r.Restart(r.Members()...)
	r.sendQuirk(r.Dial())
	r.Sync()
	r.snapshot()
}
