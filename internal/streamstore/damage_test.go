package streamstore

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/disk"
)

// Pebble takes a MANIFEST that ends early for a torn one, and forgets a table from between older and newer ones.
func TestDamageCostsOnlyTheLatestCommitsOrIsAnError(t *testing.T) {
	seed := rand.Uint64()
	t.Log("seed", seed)
	random, sound := rand.New(rand.NewPCG(seed, 0)), vfs.NewCrashableMem()
	open := func(fs vfs.FS) (*Store, error) {
		return Open(Options{FS: fs, Dir: "streams", Logger: slog.New(slog.DiscardHandler)})
	}
	// Each run leaves a table, or the WAL, with one stream of its own.
	for run := range lockstep.Position(3) {
		s, err := open(sound)
		require.NoError(t, err)
		s.Join(run+1, 0, map[string]uint64{fmt.Sprint("stream ", run): 1})
		require.NoError(t, s.Sync())
		s.Close()
	}
	names, err := sound.List("streams")
	require.NoError(t, err)
	for _, name := range slices.Sorted(slices.Values(names)) {
		for i := range 12 {
			fs, path := sound.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: 100, RNG: random}), "streams/"+name
			f, err := fs.Open(path)
			require.NoError(t, err)
			data, err := io.ReadAll(f)
			require.NoError(t, errors.Join(err, f.Close(), fs.Remove(path)))
			if i > 0 && len(data) > 0 {
				at := len(data) - 1 - random.IntN(min(len(data), 1<<i))
				data[at] ^= 1 << random.IntN(8)
				if i%2 == 0 {
					data = data[:at]
				}
				require.NoError(t, disk.Replace(fs, path, func(w io.Writer) error { _, err := w.Write(data); return err }))
			}

			s, err := open(fs)
			if err != nil {
				require.ErrorContains(t, err, "move that directory away", name)
				continue
			}
			require.Len(t, s.Holes(), int(s.Join(0, 0, nil)), name)
			s.Close()
		}
	}
}

// An ingested table is in no commit's batch, so its loss shows only when the place is looked for.
func TestEventsThatHaveVanishedAreNeverSkipped(t *testing.T) {
	for name, look := range map[string]func(*Store) error{
		"by number": func(s *Store) error { _, _, err := s.Read("s", 0, nil); return err },
		"by time":   func(s *Store) error { _, err := s.Locate("s", 0); return err },
	} {
		s, err := Open(Options{FS: vfs.NewMem(), Dir: "streams", Logger: slog.New(slog.DiscardHandler)})
		require.NoError(t, err)
		s.mu.Lock()
		s.state("s").next.Last = 5
		s.markDirty(s.state("s"))
		s.mu.Unlock()
		require.NoError(t, s.Sync())
		require.ErrorContains(t, look(s), `event 1 of stream "s" is missing`, name)
		s.Close()
	}
}
