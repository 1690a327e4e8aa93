package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
)

// images lists the paths of a member's images, oldest first.
func (r *rig) images(id cluster.MemberID) (paths []string) {
	r.t.Helper()
	dir := filepath.Join(r.Dir(id), "images")
	names, err := r.disk.List(dir)
	require.NoError(r.t, err)
	for _, name := range slices.Sorted(slices.Values(names)) {
		if strings.HasSuffix(name, ".image") {
			paths = append(paths, filepath.Join(dir, name))
		}
	}
	return paths
}

func (r *rig) damage(path string, offset int64) {
	r.t.Helper()
	file, err := r.disk.OpenReadWrite(path, vfs.WriteCategoryUnspecified)
	require.NoError(r.t, err)
	_, err = file.WriteAt([]byte("rot"), offset)
	require.NoError(r.t, errors.Join(err, file.Close()))
}

// leaveBehind cuts a follower off until the others have trimmed the entries that it needs.
func (r *rig) leaveBehind() cluster.MemberID {
	r.t.Helper()
	behind := r.follower()
	r.Partition(behind)
	r.trimPast(r.Sync(), r.others(behind)...)
	return behind
}

func TestSnapshotsAndTrimmingAreAutomatic(t *testing.T) {
	t.Parallel()
	r := startRig(t, rigOptions{realDisk: true, configure: func(c *cluster.Config) { c.SnapshotBytes = 64 << 10 }})
	l := r.startLoad()
	for range 3 {
		mark := r.Sync()
		for _, id := range r.Members() {
			r.await("the log is trimmed", func() bool { return r.Node(id).Status().FirstPosition > mark })
		}
	}

	r.Restart(r.Members()...)
	l.advance()
	l.finish()
	r.snapshot()
	for id, p := range r.probes {
		require.Equal(t, l.sent, p.loads(l.session.ID()))
		r.await("only two images are kept", func() bool { return len(r.images(id)) <= 2 })
	}
}

func TestARestartLoadsTheImageAndReplaysOnlyTheRest(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{})
		s := r.Dial()
		r.say(s, "in the image")
		r.snapshot()
		r.say(s, "in the log")

		r.Restart(r.Members()...)
		r.say(s, "live")
		r.requireJournal("init", "open 1", "in the image", "in the log", "live")
		for id, p := range r.probes {
			fromImage, handled := p.sinceStart()
			require.True(t, fromImage, "member %d", id)
			require.Equal(t, []string{"in the log", "live"}, handled, "member %d", id)
		}
	})
}

func TestAFollowerTakesTheSnapshotThatItMissed(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{})
		s := r.Dial()
		down := r.follower()
		r.Stop(down)
		r.say(s, "before")
		r.snapshot()
		r.say(s, "after")

		r.Restart(down)
		r.awaitEvent("after")
		r.await("it has the others' image", func() bool {
			return r.Node(down).Status().ImageDigest == r.Node(r.others(down)[0]).Status().ImageDigest
		})
		r.requireJournal("init", "open 1", "before", "after")
	})
}

func TestALaggingFollowerIsCaughtUpBySnapshotWhileItRuns(t *testing.T) {
	t.Parallel()
	r := startRig(t, rigOptions{realDisk: true})
	s := r.Dial()
	r.say(s, "timer 1 1h")
	r.snapshot()
	behind := r.leaveBehind()
	r.say(s, "missed")
	l := r.startLoad()

	r.Heal()
	r.awaitEvent("missed")
	p := r.probes[behind]
	fromImage, _ := p.sinceStart()
	require.True(t, fromImage)
	require.EqualValues(t, 2, p.instances.Load())
	require.EqualValues(t, 1, p.terminated.Load())

	r.Restart(behind)
	l.advance()
	l.finish()
	r.snapshot()

	// With one other node gone, and the third behind it, only the restored follower can lead.
	others := r.others(behind)
	r.Stop(others[0])
	r.say(s, "known to two")
	r.Stop(others[1])
	r.Restart(others[0])
	r.advanceClock(2 * time.Hour)
	r.expect(s, "fired 1")
	r.snapshot()
}

func TestADamagedNewestImageFallsBackToTheOlder(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{})
		s := r.Dial()
		r.trimPast(r.Sync(), r.Members()...)
		r.say(s, "between the images")
		r.Restart(r.Leader())
		r.snapshot()
		want := r.probes[1].journal()

		r.Stop(r.Members()...)
		for _, id := range r.Members() {
			r.damage(slices.Max(r.images(id)), 100)
		}
		r.Restart(r.Members()...)

		r.say(s, "after")
		r.requireJournal(append(want, "after")...)
	})
}

func TestANodeWhoseImagesAreAllDamagedRecoversFromRaftsSnapshot(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{})
		s := r.Dial()
		behind := r.leaveBehind()
		r.Heal()
		r.say(s, "caught up")
		r.awaitEvent("caught up")

		for _, id := range []cluster.MemberID{behind, r.others(behind)[0]} {
			r.Stop(id)
			for _, path := range r.images(id) {
				r.damage(path, 100)
			}
			r.Restart(id)
			r.say(s, fmt.Sprint("member ", id, " is back"))
		}
		r.snapshot()
	})
}

func TestAnImageThatTheServiceRefusesStopsTheNodeUntilItIsWithdrawn(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{nodes: 1})
		s := r.Dial()
		r.say(s, "before")
		r.snapshot()
		image := r.images(1)[0]
		r.probes[1].refuseImages.Store(true)

		err := r.TryRestart(1)
		require.ErrorContains(t, err, "this image is beyond me")
		require.ErrorContains(t, err, image)

		require.NoError(t, r.disk.Remove(image))
		r.Restart(1)
		r.say(s, "after")
		r.requireJournal("init", "open 1", "before", "after")
	})
}

func TestAFailedSnapshotIsReportedAndTrafficGoesOn(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{})
		s := r.Dial()
		r.say(s, "before")
		for _, p := range r.probes {
			p.beforeSnapshot(func() error { return errors.New("no room") })
		}

		_, err := client.Snapshot(r.ctx, r.ClientConfig())
		require.ErrorContains(t, err, "no room")
		r.say(s, "after")

		r.Restart(r.Members()...)
		r.say(s, "restarted")
		r.awaitEvent("restarted")
		for id, p := range r.probes {
			require.Empty(t, r.images(id))
			require.Equal(t, []string{"init", "open 1", "before", "after", "restarted"}, p.journal())
		}
	})
}

func TestAPanicInASnapshotFailsItAndLeavesNoImage(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startDamageRig(t, rigOptions{})
		id := r.follower()
		r.probes[id].beforeSnapshot(func() error { panic("out of luck") })

		r.act(client.Snapshot)
		r.await("it warns", func() bool { return r.logged(id, "out of luck") > 0 })
		r.say(r.Dial(), "it goes on")
		r.Sync()
		names, err := r.disk.List(filepath.Join(r.Dir(id), "images"))
		require.NoError(t, err)
		require.Empty(t, names)
	})
}

func TestADataDirectoryCanMoveToAnotherPathAndHost(t *testing.T) {
	t.Parallel()
	moved := ""
	r := startRig(t, rigOptions{realDisk: true, configure: func(c *cluster.Config) { c.Dir += moved }})
	s := r.Dial()
	r.leaveBehind()

	r.Stop(r.Members()...)
	host, err := os.Hostname()
	require.NoError(t, err)
	moved = "-moved"
	for _, id := range r.Members() {
		// Dragonboat files its snapshots under the host's name, so this is how another host's directory looks.
		raft := filepath.Join(r.Dir(id), "raft")
		require.NoError(t, os.Rename(filepath.Join(raft, host), filepath.Join(raft, "another-"+host)))
		require.NoError(t, os.Rename(r.Dir(id), r.Dir(id)+moved))
	}
	r.Restart(r.Members()...)
	r.Heal()

	r.say(s, "moved")
	r.awaitEvent("moved")
	r.snapshot()
}

func TestAnImageOfManyMegabytesReachesALaggingFollower(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{})
		s := r.Dial()
		r.send(s, "burst 60 100000")
		require.NoError(t, s.Flush(r.ctx))
		behind := r.leaveBehind()

		r.Heal()
		r.await("the follower has a new service", func() bool { return r.probes[behind].instances.Load() > 1 })
		r.Restart(r.Members()...)

		r.expect(s, slices.Repeat([]string{string(make([]byte, 100000))}, 60)...)
		r.snapshot()
	})
}

func TestWaitAppliedWaitsForTheImageOfASnapshotsEntry(t *testing.T) {
	t.Parallel()
	r := startRig(t, rigOptions{})
	follower, held := r.follower(), r.newGate()
	r.probes[follower].beforeSnapshot(func() error { held.pass(); return nil })
	position := r.act(client.Snapshot)
	r.await("the follower is in its snapshot", held.reached.Load)
	ended, cancel := context.WithCancel(r.ctx)
	cancel()
	require.ErrorIs(t, r.Node(follower).WaitApplied(ended, position), context.Canceled)
	held.open()
	require.NoError(t, r.Node(follower).WaitApplied(r.ctx, position))
	assert.Equal(t, position, r.Node(follower).Status().ImagePosition)
}
