package cluster_test

import (
	"bytes"
	"path/filepath"
	"runtime/debug"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
)

func TestARestoreToJustBeforeAnEarlierOneClaimsNoMoreOfTheirParent(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRestoreRig(t, rigOptions{nodes: 1})
		r.say(r.Dial(), "publish s 1 1")
		path, _ := r.backup()
		r.advanceClock(time.Hour)
		first := r.restore(path, cluster.RestoreOptions{})
		history := r.history()

		path, _ = r.backup()
		second := r.restore(path, cluster.RestoreOptions{Until: first.Time})
		require.Greater(t, second.Position, first.Position, "it keeps the empty entry of the first leader in between")
		assert.Equal(t, history.Parent, r.history().Parent)
		assert.Equal(t, history.After, r.history().After)
	})
}

func TestEventsThatASnapshotHasJustSkippedAreNotLostInSilence(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRestoreRig(t, rigOptions{})
		s, behind := r.Dial(), r.follower()
		r.say(s, "publish s 2 1")
		mark := r.Sync()
		r.Stop(behind)
		r.say(s, "publish s 3 1")
		r.trimPast(mark, r.others(behind)...)
		// Its stream store hears of the gap only once the service has loaded the leader's image.
		loading := r.newGate()
		r.beforeDisk(func(op errorfs.Op) error {
			if op.Kind == errorfs.OpFileRead && r.inDir(op.Path, behind, "images") && bytes.Contains(debug.Stack(), []byte("loadImage")) {
				loading.pass()
			}
			return nil
		})
		r.Partition(behind) // so that it starts without the image
		r.Restart(behind)
		r.Heal()
		r.await("the service loads the image", loading.reached.Load)
		cut := r.disk.(*vfs.MemFS).CrashClone(vfs.CrashCloneCfg{})

		path, config := filepath.Join(t.TempDir(), "backup"), r.ClientConfig()
		config.ReconnectTimeout = time.Millisecond
		r.await("it puts a backup off", func() bool {
			info, err := client.Backup(r.ctx, config, path, client.BackupOptions{Member: behind})
			require.ErrorIs(t, err, client.ErrUnavailable, "the backup has %d of 5 events", info.Events)
			return strings.Contains(err.Error(), "has yet to load")
		})
		loading.open()
		require.NoError(t, r.Node(behind).WaitApplied(r.ctx, r.Sync()))
		r.await("it has fetched the events", func() bool { return r.Node(behind).Status().StreamHoles == 0 })
		info, err := client.Backup(r.ctx, r.ClientConfig(), path, client.BackupOptions{Member: behind})
		require.NoError(t, err)
		assert.EqualValues(t, 5, info.Events)

		configs := r.fresh()
		r.disk = cut
		report, err := cluster.Recover(r.files(), r.Dir(behind), cluster.RestoreOptions{Nodes: configs})
		require.NoError(t, err)
		require.Len(t, report.Warnings, 1)
		assert.Contains(t, report.Warnings[0], "count as trimmed")
	})
}
