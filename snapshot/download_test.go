package snapshot

import (
	"crypto/sha256"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/store"
)

func TestASlotHasOneDownloadUntilThereIsALaterImage(t *testing.T) {
	files, logger := vfs.NewMem(), slog.New(slog.DiscardHandler)
	catalog, err := store.Open(files, "store", logger)
	require.NoError(t, err)
	defer catalog.Close()
	s, err := Open(Options{FS: files, Dir: "images", Catalog: catalog, Logger: logger})
	require.NoError(t, err)
	add := func(slot Slot, position lockstep.Position, text string) *Download {
		d, err := s.Download(slot, Image{Position: position, Bytes: 5, Digest: fmt.Sprintf("%x", sha256.Sum256([]byte("image")))})
		require.NoError(t, err)
		t.Cleanup(d.Close)
		_, err = io.WriteString(d, text)
		require.NoError(t, err)
		return d
	}
	count := func() int {
		names, err := files.List("images")
		require.NoError(t, err)
		return len(names)
	}

	add(RaftSlot, 1, "im").Close()
	require.ErrorIs(t, add(CopySlot, 1, "imago").Install(), ErrDamaged)
	require.ErrorIs(t, add(CopySlot, 2, "images").Install(), ErrDamaged)
	require.ErrorIs(t, add(CopySlot, 3, "im").Install(), ErrDamaged)
	require.Equal(t, 2, count())
	require.Empty(t, s.List())

	require.NoError(t, add(CopySlot, 3, "age").Install())
	assert.EqualValues(t, 3, s.Newest().Position)
	assert.Equal(t, 1, count())
}

// The count is how a member finds that this disk hangs.
func TestEveryChangeToTheDirectoryCountsAsAWrite(t *testing.T) {
	catalog, err := store.Open(vfs.NewMem(), "store", slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	defer catalog.Close()
	var s *Store
	changes := 0
	files := errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
		if s != nil && op.Kind.ReadOrWrite() == errorfs.OpIsWrite && op.Kind != errorfs.OpFileClose {
			changes++
			assert.Greater(t, s.Writes().Begun, s.Writes().Ended, "operation %v on %s", op.Kind, op.Path)
		}
		return nil
	}))
	s, err = Open(Options{FS: files, Dir: "images", Catalog: catalog, Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)

	require.NoError(t, s.Install(Image{Position: 1, Bytes: 5}, strings.NewReader("image")))
	image := s.Newest()
	require.NoError(t, s.Remove(image))
	for _, slot := range []Slot{CopySlot, RaftSlot} {
		image.Position++
		d, err := s.Download(slot, image)
		require.NoError(t, err)
		_, err = io.WriteString(d, "image")
		require.NoError(t, err)
		require.NoError(t, d.Install())
		d.Discard()
	}
	assert.NotZero(t, changes)
	assert.Equal(t, s.Writes().Begun, s.Writes().Ended)
}
