package store

import (
	"errors"
	"log/slog"
	"sync/atomic"
	"testing"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/stretchr/testify/require"
)

// dueForCompaction is a database with many overlapping tables, and a write in its WAL.
func dueForCompaction(t *testing.T) *vfs.MemFS {
	fs := vfs.NewCrashableMem()
	db, err := OpenPebble(fs, "db", &pebble.Options{DisableAutomaticCompactions: true}, new(Failure), slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	for range 5 {
		require.NoError(t, db.Flush())
		require.NoError(t, db.Set([]byte("key"), []byte("value"), pebble.Sync))
	}
	require.NoError(t, db.Close())
	return fs
}

// A compaction that outlives a failed Open panics the process, on a goroutine of Pebble's.
func TestAFailureAtAnyStepOfOpeningLeavesNoCompactionBehind(t *testing.T) {
	fs := dueForCompaction(t)
	for n := int64(1); ; n++ {
		var count atomic.Int64
		failing := errorfs.Wrap(fs.CrashClone(vfs.CrashCloneCfg{}), errorfs.InjectorFunc(func(errorfs.Op) error {
			if count.Add(1) == n {
				return errors.New("the disk has failed")
			}
			return nil
		}))
		db, err := OpenPebble(failing, "db", new(pebble.Options), new(Failure), slog.New(slog.DiscardHandler))
		reached := count.Load() >= n
		if err == nil {
			_ = db.Close() // it may be what meets the failure
		}
		if !reached {
			require.NoError(t, err)
			return
		}
	}
}
