package cluster_test

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/cluster/clustertest"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
	"github.com/lockstep-rsm/lockstep/service"
)

func TestABackupTakenUnderLoadRestoresToAnIdenticalImage(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRestoreRig(t, rigOptions{})
		s := r.Dial()
		r.say(s, "publish s 100 1000", "every 1 1h")
		r.trimPast(r.Sync(), r.Members()...)
		l, source := r.startLoad(), r.follower()
		r.say(s, "publish s 20 10")
		l.advance()
		// The backup lacks this image, so the new members can only come to it by their own replay.
		r.probes[source].beforeSnapshot(func() error { return errors.New("not this one") })
		at, _ := client.Snapshot(r.ctx, r.ClientConfig())
		require.NotZero(t, at)
		l.advance()
		before := r.Node(r.Leader()).Status().CommitPosition

		path := filepath.Join(t.TempDir(), "backup")
		info, err := client.Backup(r.ctx, r.ClientConfig(), path, client.BackupOptions{Member: source})
		require.NoError(t, err)
		assert.GreaterOrEqual(t, info.Last, before)
		assert.EqualValues(t, 120, info.Events)
		require.Len(t, info.Images, 2)
		require.Equal(t, info.From, info.Images[0].Position)
		require.Less(t, info.Images[1].Position, at)
		l.advance()
		l.finish()
		r.Sync()
		want := r.imageAt(r.Dir(r.others(source)[0]), at)

		r.probes[source].onSnapshot.Store(nil)
		r.upload(path)
		report := r.restore(path, cluster.RestoreOptions{})
		assert.Equal(t, info, report.Source)
		assert.Equal(t, info.Last, r.history().After)
		for _, id := range r.Members() {
			require.Equal(t, want, r.imageAt(r.dirs[id], at), "member %d", id)
		}
		r.say(r.Dial(), "publish s 1 1")
		r.snapshot()
		r.requireOwnEvents(source, 121)

		replayed, _, err := r.replay(cluster.ReplayOptions{Dir: r.dirs[r.others(source)[0]]}, build{})
		require.NoError(t, err, "a restored directory is at one with its record")
		assert.Greater(t, replayed.Checked, info.Last)
		replayed, _, err = r.replay(cluster.ReplayOptions{Dir: path}, build{})
		require.NoError(t, err)
		assert.Equal(t, []client.Position{info.From, info.Last}, []client.Position{replayed.From, replayed.To})
		assert.GreaterOrEqual(t, replayed.Checked, info.Images[1].Position)
	})
}

// opensImageForBackup tells that from the copies that Raft and the other members take.
func opensImageForBackup(op errorfs.Op) bool {
	return op.Kind == errorfs.OpOpen && filepath.Ext(op.Path) == ".image" && bytes.Contains(debug.Stack(), []byte("(*Backups).serve"))
}

func TestTheLogIsNotTrimmedUnderABackup(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRestoreRig(t, rigOptions{})
		r.trimPast(r.Sync(), r.Members()...)
		source, held := r.follower(), r.newGate()
		r.beforeDisk(func(op errorfs.Op) error {
			if opensImageForBackup(op) {
				held.pass()
			}
			return nil
		})
		var (
			taking sync.WaitGroup
			info   client.BackupInfo
			err    error
		)
		path, config := filepath.Join(t.TempDir(), "backup"), r.ClientConfig()
		taking.Go(func() { info, err = client.Backup(r.ctx, config, path, client.BackupOptions{Member: source}) })
		r.await("the backup has begun", held.reached.Load)
		require.NoFileExists(t, path)
		mark := r.Sync()
		r.trimPast(mark, r.others(source)...)
		r.Sync()
		held.open()
		taking.Wait()
		require.NoError(t, err)
		assert.LessOrEqual(t, info.Last, mark)
		r.await("the log is trimmed afterwards", func() bool { return r.Node(source).Status().FirstPosition > mark })
	})
}

func TestABackupIsPrivateWholeAndForAdmins(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		c := clustertest.Start(t, func() service.ClusteredService { return &recorder{probe: new(probe)} }, clustertest.Options{Simulate: true, Nodes: 1, TLS: true})
		dir := t.TempDir()
		path := filepath.Join(dir, "backup")
		_, err := client.Backup(t.Context(), c.ConfigAs("trader"), path, client.BackupOptions{})
		require.ErrorIs(t, err, client.ErrDenied)
		_, err = client.Backup(t.Context(), c.ClientConfig(), path, client.BackupOptions{Member: 9})
		require.ErrorIs(t, err, client.ErrDeclined)

		_, err = client.Backup(t.Context(), c.ClientConfig(), path, client.BackupOptions{Progress: func(client.MemberID, int64) {
			require.NoError(t, os.WriteFile(path, []byte("another's"), 0o600))
		}})
		require.ErrorIs(t, err, fs.ErrExist, "the name was taken meanwhile")
		_, err = client.Backup(t.Context(), c.ClientConfig(), path, client.BackupOptions{})
		require.ErrorIs(t, err, fs.ErrExist)
		kept, err := os.ReadFile(path)
		require.NoError(t, err)
		assert.Equal(t, "another's", string(kept))
		require.NoError(t, os.Remove(path))

		info, err := client.Backup(t.Context(), c.ClientConfig(), path, client.BackupOptions{})
		require.NoError(t, err)
		files, err := os.ReadDir(dir)
		require.NoError(t, err)
		require.Len(t, files, 1, "no partial file is left")
		file, err := files[0].Info()
		require.NoError(t, err)
		assert.Equal(t, fs.FileMode(0o600), file.Mode())
		assert.Equal(t, info.Bytes, file.Size())
	})
}

func TestABackupComesFromAnotherMemberIfOneFailsOnTheWay(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRestoreRig(t, rigOptions{})
		r.say(r.Dial(), "hello")
		r.snapshot()
		leader := r.Leader()
		r.beforeDisk(func(op errorfs.Op) error {
			if opensImageForBackup(op) && !r.inDir(op.Path, leader, "images") {
				return errors.New("a bad sector")
			}
			return nil
		})
		_, info := r.backup()
		assert.Equal(t, leader, info.Member)
	})
}

func TestBackupsAreBoundedInNumberAndGiveWayToTheDisk(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r, disks := startOnSmallDisks(t, 1)
		r.say(r.Dial(), "hello")
		r.snapshot()
		var waiting atomic.Int64
		held := r.newGate()
		r.beforeDisk(func(op errorfs.Op) error {
			if opensImageForBackup(op) {
				waiting.Add(1)
				held.pass()
			}
			return nil
		})
		dir, config, errs := t.TempDir(), r.ClientConfig(), make(chan error, 3)
		take := func(name string) {
			_, err := client.Backup(r.ctx, config, filepath.Join(dir, name), client.BackupOptions{})
			errs <- err
		}
		go take("a")
		go take("b")
		r.await("two are under way", func() bool { return waiting.Load() == 2 })
		take("c")
		require.ErrorIs(t, <-errs, client.ErrDeclined)

		disks.resize(minFree*3/4, 1)
		r.await("it is low", func() bool { return r.logged(1, lowText) > 0 })
		r.snapshot()
		r.snapshot()
		require.Greater(t, len(r.images(1)), 2)
		held.open()
		for range 2 {
			require.ErrorContains(t, <-errs, "low on disk space")
		}
		r.await("the surplus images are removed", func() bool { return len(r.images(1)) == 2 })
		left, err := os.ReadDir(dir)
		require.NoError(t, err)
		assert.Empty(t, left)
	})
}
