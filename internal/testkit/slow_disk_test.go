package testkit

import (
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/internal/disk"
)

func timed(t *testing.T, do func() error) time.Duration {
	start := time.Now()
	require.NoError(t, do())
	return time.Since(start)
}

func TestASlowDiskHoldsUpSyncsAndOverwritesUnderItsDirectory(t *testing.T) {
	RunSimulated(t, func(t *testing.T) {
		var slow SlowDisk
		fs := slow.Wrap(WithOverwrites(NewDisk().Mount(nil)))
		open := func(dir string) vfs.File {
			require.NoError(t, fs.MkdirAll(dir, 0o700))
			file, err := fs.OpenReadWrite(dir+"/file", vfs.WriteCategoryUnspecified)
			require.NoError(t, err)
			_, err = file.WriteAt([]byte("old"), 0)
			require.NoError(t, err)
			return file
		}
		file, other := open("/log"), open("/logs")
		overwrite := func() error {
			done, err := file.(disk.Overwriter).Overwrite(nil, []byte("new"), 0)
			require.True(t, done)
			return err
		}
		identity, _ := disk.Identify(file)
		require.NotZero(t, identity)

		lift := slow.Delay("/log", time.Second)
		require.Equal(t, time.Second, timed(t, file.SyncData))
		require.Equal(t, time.Second, timed(t, overwrite))
		require.Zero(t, timed(t, other.Sync))
		lift()
		require.Zero(t, timed(t, file.Sync))

		for _, do := range []func() error{file.Sync, overwrite, func() error { return fs.Remove("/logs/file") }} {
			time.AfterFunc(time.Minute, slow.Hang(""))
			require.Equal(t, time.Minute, timed(t, do))
		}
	})
}

func TestInSimulationPebbleWaitsOnlyForItsWAL(t *testing.T) {
	RunSimulated(t, func(t *testing.T) {
		var slow SlowDisk
		db, err := pebble.Open("/db", &pebble.Options{FS: slow.Wrap(NewDisk().Mount(nil))})
		require.NoError(t, err)
		defer slow.Delay("", time.Second)()
		require.Equal(t, time.Second, timed(t, func() error { return db.Set([]byte("key"), nil, pebble.Sync) }))
		require.Zero(t, timed(t, db.Flush))
		require.Zero(t, timed(t, db.Close))
	})
}
