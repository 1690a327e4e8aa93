package cluster_test

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
)

// volume is a disk of one size, which all of its files fill.
type volume struct {
	vfs.FS
	root string
	size int64
}

func (v volume) GetDiskUsage(string) (vfs.DiskUsage, error) {
	return vfs.DiskUsage{AvailBytes: uint64(max(v.size-v.used(v.root), 0)), TotalBytes: uint64(v.size)}, nil
}

func (v volume) used(path string) (total int64) {
	if info, err := v.Stat(path); err == nil && !info.IsDir() {
		return info.Size()
	}
	names, _ := v.List(path)
	for _, name := range names {
		total += v.used(v.PathJoin(path, name))
	}
	return total
}

// startOnVolume starts one node, whose disk has some room beyond the default min_free_bytes.
func startOnVolume(t *testing.T, room, maxBytes int64) *damageRig {
	r := startDamageRig(t, rigOptions{nodes: 1, configure: func(c *cluster.Config) { c.Streams.MaxBytes = maxBytes }})
	r.Stop(1)
	r.disk = volume{FS: r.disk, root: r.Dir(1), size: 512<<20 + room}
	r.Restart(1)
	return r
}

func TestByDefaultEventsNeverFillTheDisk(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startOnVolume(t, 128<<20, 0)
		s := r.Dial()
		for range 40 {
			r.say(s, "publish s 4 1000000")
		}
		time.Sleep(time.Second)
		assert.Zero(t, r.logged(1, lowText))
		assert.Equal(t, 1, r.logged(1, "the oldest are trimmed before streams.max_age"))
		_, err := client.Subscribe(r.ctx, r.ClientConfig(), "s", client.Cursor{})
		var trimmed *client.TrimmedError
		require.ErrorAs(t, err, &trimmed)
		r.expectEvents(r.subscribe(r.ClientConfig(), trimmed.Oldest), 145, 160)
	})
}

func TestASizeThatIsSetIsKeptToOnASmallDisk(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startOnVolume(t, 128<<20, 1<<30)
		r.say(r.Dial(), "publish s 12 1000000", "publish s 12 1000000")
		time.Sleep(time.Second)
		assert.Equal(t, 1, r.logged(1, "streams.max_bytes is more than the disk has room for"))
		r.expectEvents(r.subscribe(r.ClientConfig(), client.Cursor{}), 1, 24)
	})
}

// stallBackup starts a backup whose client reads nothing more until finish is called.
func (r *damageRig) stallBackup(member cluster.MemberID) (finish func() error) {
	held, result := r.newGate(), make(chan error, 1)
	path, config := filepath.Join(r.t.TempDir(), "backup"), r.ClientConfig()
	go func() {
		_, err := client.Backup(r.ctx, config, path, client.BackupOptions{Member: member, Progress: func(cluster.MemberID, int64) { held.pass() }})
		result <- err
	}()
	r.await("the backup has begun", held.reached.Load)
	time.Sleep(100 * time.Millisecond)
	return func() error {
		held.open()
		return <-result
	}
}

// publishSteadily publishes 4 MB at a time, 40 MB a second.
func (r *damageRig) publishSteadily(s *client.Session, megabytes int) {
	for range megabytes / 4 {
		r.say(s, "publish s 4 1000000")
		time.Sleep(100 * time.Millisecond)
	}
}

func TestStalledBackupsGiveWayBeforeTheDiskIsLow(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startOnVolume(t, 128<<20, 0)
		s := r.Dial()
		r.publishSteadily(s, 12)
		first, second := r.stallBackup(1), r.stallBackup(1)
		r.publishSteadily(s, 128)
		assert.Zero(t, r.logged(1, lowText))
		assert.ErrorContains(t, first(), "low on disk space")
		assert.ErrorContains(t, second(), "low on disk space")
		time.Sleep(time.Second)
		assert.NoError(t, r.stallBackup(1)(), "once the streams are trimmed, a backup does no harm")
	})
}

func TestABackupThatBeganOnALowDiskGivesWayToTrimming(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r, disks := startOnSmallDisks(t, 3)
		s, source := r.Dial(), r.follower()
		r.publishSteadily(s, 12)
		disks.resize(disks.logBytes(source)+minFree*3/4, source)
		r.await("it is low", func() bool { return r.logged(source, lowText) > 0 })
		finish := r.stallBackup(source)
		r.publishSteadily(s, 28)
		time.Sleep(time.Second)
		assert.Equal(t, 1, r.logged(source, "a backup is given up"))
		assert.ErrorContains(t, finish(), "low on disk space")
	})
}
