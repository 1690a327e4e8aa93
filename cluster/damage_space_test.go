package cluster_test

import (
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
)

const (
	minFree = 8 << 20
	lowText = "the disk is low on space"
)

// smallDisks gives each member a disk of its own size, which its log fills.
type smallDisks struct {
	vfs.FS
	rig  *damageRig
	size [4]atomic.Int64
}

func (d *smallDisks) GetDiskUsage(path string) (vfs.DiskUsage, error) {
	for id := range cluster.MemberID(len(d.size)) {
		if d.rig.inDir(path, id, "") {
			free := d.size[id].Load() - d.logBytes(id)
			return vfs.DiskUsage{AvailBytes: uint64(max(free, 0)), TotalBytes: 1 << 40}, nil
		}
	}
	return vfs.DiskUsage{}, vfs.ErrUnsupported
}

func (d *smallDisks) logBytes(id cluster.MemberID) (total int64) {
	dir := filepath.Join(d.rig.Dir(id), "log")
	names, _ := d.List(dir)
	for _, name := range names {
		if info, err := d.Stat(filepath.Join(dir, name)); err == nil {
			total += info.Size()
		}
	}
	return total
}

func (d *smallDisks) resize(size int64, members ...cluster.MemberID) {
	for _, id := range members {
		d.size[id].Store(size)
	}
}

func startOnSmallDisks(t *testing.T, nodes int) (*damageRig, *smallDisks) {
	r := startDamageRig(t, rigOptions{nodes: nodes, configure: func(c *cluster.Config) { c.MinFreeBytes = minFree }})
	r.Stop(r.Members()...)
	disks := &smallDisks{FS: r.disk, rig: r}
	disks.resize(1<<30, r.Members()...)
	r.disk = disks
	r.Restart(r.Members()...)
	return r, disks
}

func TestWhenAllAreLowOnSpaceMessagesWaitAndNobodyStops(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r, disks := startOnSmallDisks(t, 3)
		s, leaving := r.Dial(), r.Dial()
		disks.resize(minFree*3/4, r.Members()...)
		// The leader's own snapshots come after it has begun to hold messages.
		for _, id := range r.Members() {
			r.await("it is low", func() bool { return r.logged(id, lowText) > 0 && r.Node(id).Status().ImagePosition > 0 })
		}

		r.send(s, "held")
		require.NoError(t, leaving.Close(r.ctx))
		r.snapshot()
		r.Restart(r.Leader())
		r.snapshot()
		for id, p := range r.probes {
			require.NotContains(t, p.everHandled(), "held")
			require.LessOrEqual(t, r.logged(id, lowText), 2, "one warning for each start")
		}

		status := r.Node(r.Leader()).Status()
		require.False(t, status.Ready)
		require.True(t, status.Suspended)
		require.Contains(t, status.SuspendedFor, "low on disk space")
		require.Equal(t, "is low on disk space", r.Node(r.follower()).Status().Problem)

		disks.resize(2*minFree, r.Members()...)
		r.expect(s, "held")
		r.awaitReady(r.Leader())
	})
}

func TestSpaceThatTheLogTookComesBackByItself(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r, disks := startOnSmallDisks(t, 3)
		s := r.Dial()
		disks.resize(minFree+minFree/4, r.Members()...)
		for range 70 { // it runs low three times
			r.send(s, "load 1 "+strings.Repeat(".", 100_000))
			require.NoError(t, s.Flush(r.ctx))
		}
		r.await("the log is trimmed", func() bool { return r.Node(r.Leader()).Status().FirstPosition > 1 })
		r.await("there is space again", func() bool { return r.logged(r.Leader(), "the disk has space again") > 0 })
		r.sayAlone("after")
	})
}

func TestALeaderThatIsLowHandsOverToAMemberThatIsNot(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r, disks := startOnSmallDisks(t, 3)
		s, leader := r.Dial(), r.Leader()
		others := r.others(leader)
		disks.resize(minFree*3/4, leader, others[0])

		r.await("the roomy member leads", func() bool { return r.Leader() == others[1] })
		r.say(s, "taken")
		r.awaitEvent("taken")
	})
}

func TestANodeStopsBeforeItsDiskIsFull(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r, disks := startOnSmallDisks(t, 3)
		l, follower := r.startLoad(), r.follower()
		disks.resize(minFree/8, follower)
		for _, err := range []error{r.Wait(follower), r.TryRestart(follower)} {
			require.ErrorContains(t, err, r.Dir(follower))
			require.ErrorContains(t, err, "free some space, then start the node again")
		}
		l.advance()

		disks.resize(1<<30, follower)
		r.Restart(follower)
		l.finish()
		r.snapshot()
	})
}

func TestAnImageGivesWayToTheLog(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r, disks := startOnSmallDisks(t, 1)
		s := r.Dial()
		r.send(s, "burst 15 100000")
		require.NoError(t, s.Flush(r.ctx))
		disks.resize(minFree*3/8, 1)

		_, err := client.Snapshot(r.ctx, r.ClientConfig())
		require.ErrorContains(t, err, "are kept for the log")
		disks.resize(1<<30, 1)
		r.snapshot()
	})
}

func TestADiskThatFillsWithoutWarningStopsTheNodeAndItsStart(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startDamageRig(t, rigOptions{})
		l, full := r.startLoad(), r.Leader()
		r.beforeDisk(func(op errorfs.Op) error {
			if (op.Kind == errorfs.OpFileWrite || op.Kind == errorfs.OpFileWriteAt) && r.inDir(op.Path, full, "") {
				return syscall.ENOSPC
			}
			return nil
		})
		for _, err := range []error{r.Wait(full), r.TryRestart(full)} {
			require.ErrorIs(t, err, syscall.ENOSPC)
			require.ErrorContains(t, err, r.Dir(full))
			require.ErrorContains(t, err, stepStartAgain)
		}
		l.advance()

		r.onDisk.Store(nil)
		r.Restart(full)
		l.finish()
		r.snapshot()
	})
}
