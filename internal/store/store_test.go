package store

import (
	"errors"
	"log/slog"
	"sync/atomic"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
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
