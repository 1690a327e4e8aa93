package store

import (
	"log/slog"
	"math/rand/v2"
	"sync"
	"testing"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/stretchr/testify/require"
)

func TestAPowerCutWhilePebbleChangesItsManifestLosesNothing(t *testing.T) {
	open := func(fs vfs.FS) *pebble.DB {
		db, err := OpenPebble(fs, "db", &pebble.Options{MemTableSize: 1 << 18}, new(Failure), slog.New(slog.DiscardHandler))
		require.NoError(t, err)
		return db
	}
	disk := vfs.NewCrashableMem()
	db := open(disk)
	require.NoError(t, db.Set([]byte("key"), []byte("value"), pebble.Sync))
	require.NoError(t, db.Close())

	// Every open makes a new manifest. Each cut comes just before the directory is synced.
	var mu sync.Mutex
	var cuts []*vfs.MemFS
	random := rand.New(rand.NewPCG(1, 1))
	require.NoError(t, open(errorfs.Wrap(disk, errorfs.InjectorFunc(func(op errorfs.Op) error {
		mu.Lock()
		defer mu.Unlock()
		for i := 0; i < 16 && op.Kind == errorfs.OpFileSync && op.Path == "db"; i++ {
			cuts = append(cuts, disk.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: 50, RNG: random}))
		}
		return nil
	}))).Close())

	require.NotEmpty(t, cuts)
	for _, cut := range cuts {
		db := open(cut)
		value, closer, err := db.Get([]byte("key"))
		require.NoError(t, err)
		require.Equal(t, "value", string(value))
		require.NoError(t, closer.Close())
		require.NoError(t, db.Close())
	}
}
