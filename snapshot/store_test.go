package snapshot

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/disk"
	"github.com/lockstep-rsm/lockstep/internal/store"
)

// open puts the images on their own view of the file system, so that a test can watch only them.
func open(t *testing.T, catalogFS, imageFS vfs.FS) *Store {
	logger := slog.New(slog.DiscardHandler)
	require.NoError(t, disk.MakeDir(catalogFS, "/node/store"))
	catalog, err := store.Open(catalogFS, "/node/store", logger)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, catalog.Close()) })
	s, err := Open(Options{FS: imageFS, Dir: "/node/images", Catalog: catalog, Logger: logger})
	require.NoError(t, err)
	return s
}

func reopen(t *testing.T, fs *vfs.MemFS) (*Store, *vfs.MemFS) {
	fs = fs.CrashClone(vfs.CrashCloneCfg{})
	return open(t, fs, fs), fs
}

func contentOf(position lockstep.Position) string { return strings.Repeat(fmt.Sprint(position), 5000) }

func save(s *Store, position lockstep.Position) error {
	return s.Save(position, func(w io.Writer) error {
		_, err := io.WriteString(w, contentOf(position))
		return err
	})
}

func files(t *testing.T, fs vfs.FS) []string {
	names, err := fs.List("/node/images")
	require.NoError(t, err)
	return names
}

func TestAPowerCutAtAnyStepKeepsEverySavedImageAndNoPartOfAnother(t *testing.T) {
	const seed = 4
	t.Log("seed", seed)
	random := rand.New(rand.NewPCG(seed, 0))
	type cut struct {
		fs    *vfs.MemFS
		saved lockstep.Position
	}
	var cuts []cut
	var saved lockstep.Position
	fs := vfs.NewCrashableMem()
	s := open(t, fs, errorfs.Wrap(fs, errorfs.InjectorFunc(func(errorfs.Op) error {
		for _, percent := range []int{0, 50} {
			cuts = append(cuts, cut{fs.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: percent, RNG: random}), saved})
		}
		return nil
	})))
	for position := lockstep.Position(1); position <= 2; position++ {
		require.NoError(t, save(s, position))
		saved = position
	}
	require.NoError(t, s.Remove(s.List()[1]))

	require.Greater(t, len(cuts), 30)
	for _, c := range cuts {
		s := open(t, c.fs, c.fs)
		require.GreaterOrEqual(t, s.Newest().Position, c.saved)
		require.Len(t, files(t, c.fs), len(s.List()))
		for _, image := range s.List() {
			var content strings.Builder
			require.NoError(t, s.Copy(&content, image))
			require.Equal(t, contentOf(image.Position), content.String())
		}
	}
}

func TestAFailedSaveLeavesNothing(t *testing.T) {
	fs := vfs.NewMem()
	s, failure := open(t, fs, fs), errors.New("no")
	assert.ErrorIs(t, s.Save(1, func(io.Writer) error { return failure }), failure)
	assert.Panics(t, func() { _ = s.Save(1, func(io.Writer) error { panic("boom") }) })
	assert.ErrorIs(t, s.Install(Image{Position: 1, Bytes: 2, Digest: "other"}, strings.NewReader("ab")), ErrDamaged)
	assert.Empty(t, s.List())
	assert.Empty(t, files(t, fs))
}

func TestTheStartingPointIsTheNewestSoundImageThatTheLogJoins(t *testing.T) {
	fs := vfs.NewCrashableMem()
	s := open(t, fs, fs)
	require.NoError(t, errors.Join(save(s, 10), save(s, 20)))
	expect := func(first, want lockstep.Position, wantFound bool) {
		t.Helper()
		got, found, err := s.StartingPoint(first)
		require.NoError(t, err)
		assert.Equal(t, want, got)
		assert.Equal(t, wantFound, found)
	}
	expect(21, 20, true)
	expect(22, 0, false)

	s, fs = reopen(t, fs)
	file, err := fs.OpenReadWrite(s.Path(20), vfs.WriteCategoryUnspecified)
	require.NoError(t, err)
	_, err = file.WriteAt([]byte("x"), 100)
	require.NoError(t, errors.Join(err, file.Close()))
	expect(11, 10, true)
	expect(12, 0, false)
	assert.Contains(t, files(t, fs), FileName(20)+damagedSuffix)

	require.NoError(t, errors.Join(fs.Remove(s.Path(10)), disk.SyncDir(fs, "/node/images")))
	s, _ = reopen(t, fs)
	expect(1, 0, true)
	expect(2, 0, false)
}

func TestAShortDigestIsTheStartOfTheSHA256(t *testing.T) {
	const ofNothing = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"
	require.Equal(t, uint64(0xe3b0c44298fc1c14), Image{Digest: ofNothing}.ShortDigest())
	require.Zero(t, Image{Digest: ofNothing[:8]}.ShortDigest())
}
