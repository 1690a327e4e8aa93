package store

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/internal/disk"
)

func TestADiskErrorIsAnErrorAndEndsAllWriting(t *testing.T) {
	var failing atomic.Bool
	s, err := Open(errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(errorfs.Op) error {
		if failing.Load() {
			return errors.New("no space left")
		}
		return nil
	})), "store", slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	require.NoError(t, s.Put("key", 1))

	failing.Store(true)
	assert.ErrorContains(t, s.Put("key", 2), "no space left")
	failing.Store(false)
	assert.ErrorContains(t, s.Put("key", 3), "no space left")
	assert.Error(t, s.Close())
	assert.Error(t, s.Put("key", 4))
}

var quiet = slog.New(slog.DiscardHandler)

// filled returns a closed store with values in several tables and in the WAL.
func filled(t *testing.T) *vfs.MemFS {
	fs := vfs.NewCrashableMem()
	for run := range 3 {
		s, err := Open(fs, "store", quiet)
		require.NoError(t, err)
		require.NoError(t, errors.Join(s.Put("key", -1), s.Put("key", run), s.Close()))
	}
	return fs
}

func rewrite(t *testing.T, fs vfs.FS, path string, change func([]byte) []byte) {
	f, err := fs.Open(path)
	require.NoError(t, err)
	data, err := io.ReadAll(f)
	require.NoError(t, errors.Join(err, f.Close()))
	require.NoError(t, disk.Replace(fs, path, func(w io.Writer) error { _, err := w.Write(change(data)); return err }))
}

func TestDamageToAnyOneFileLosesNoRecord(t *testing.T) {
	seed := rand.Uint64()
	t.Log("seed", seed)
	random, sound := rand.New(rand.NewPCG(seed, 0)), filled(t)
	names, err := sound.List("store")
	require.NoError(t, err)
	for _, name := range slices.Sorted(slices.Values(names)) {
		for i := range 20 {
			fs := sound.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: 100, RNG: random})
			rewrite(t, fs, "store/"+name, func(data []byte) []byte {
				if len(data) == 0 {
					return []byte{1}
				} else if i%2 == 0 {
					return data[:random.IntN(len(data))]
				}
				data[random.IntN(len(data))] ^= 1 << random.IntN(8)
				return data
			})
			// The second time, only what the first start repaired is left.
			for range 2 {
				s, err := Open(fs, "store", quiet)
				require.NoError(t, err, name)
				var value int
				_, err = s.Get("key", &value)
				require.NoError(t, errors.Join(err, s.Close()), name)
				require.Equal(t, 2, value, name)
				require.NoError(t, fs.Remove("store/"+copyName))
			}
		}
	}
}

func TestAStoreWithNoSoundCopyIsNotTakenForANewOne(t *testing.T) {
	fs := vfs.NewMem()
	require.NoError(t, fs.MkdirAll("store", 0o700))
	require.NoError(t, disk.Replace(fs, "store/"+copyName, func(io.Writer) error { return nil }))
	for range 2 {
		_, err := Open(fs, "store", quiet)
		require.ErrorIs(t, err, disk.ErrLost)
		require.ErrorContains(t, err, "store/records")
	}
}

func TestANewerStoreIsLeftAlone(t *testing.T) {
	fs := filled(t)
	rewrite(t, fs, "store/"+copyName, func(data []byte) []byte {
		data = data[:len(data)-crc32.Size]
		data[0]++
		return binary.LittleEndian.AppendUint32(data, crc32.Checksum(data, castagnoli))
	})
	_, err := Open(fs, "store", quiet)
	require.ErrorIs(t, err, disk.ErrNewer)

	fs = filled(t)
	const marker = "store/marker.format-version.000099.099"
	require.NoError(t, disk.Replace(fs, marker, func(io.Writer) error { return nil }))
	_, err = Open(fs, "store", quiet)
	require.ErrorIs(t, err, disk.ErrNewer)
	require.ErrorContains(t, err, marker)
}

// Pebble flushes and compacts as it opens, on goroutines where a panic would end the process.
func TestAFailureAtAnyStepIsAnErrorAndLosesNothing(t *testing.T) {
	sound := filled(t)
	for _, lasting := range []bool{false, true} {
		for n, struck := int64(1), true; struck; n++ {
			var count atomic.Int64
			fs := sound.CrashClone(vfs.CrashCloneCfg{})
			s, err := Open(errorfs.Wrap(fs, errorfs.InjectorFunc(func(errorfs.Op) error {
				if i := count.Add(1); i == n || (lasting && i > n) {
					return errorfs.ErrInjected
				}
				return nil
			})), "store", quiet)
			want := []int{2, 3}
			if err == nil {
				if s.Put("key", 3) == nil {
					want = []int{3}
				}
				_ = s.Close()
			}
			struck = count.Load() >= n

			s, err = Open(fs.CrashClone(vfs.CrashCloneCfg{}), "store", quiet)
			require.NoError(t, err, "step %d", n)
			var value int
			_, err = s.Get("key", &value)
			require.NoError(t, errors.Join(err, s.Close()))
			require.Contains(t, want, value, "step %d", n)
		}
	}
}
