package testkit

import (
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/internal/disk"
)

func TestAnOverwriteMayNotStandInForASync(t *testing.T) {
	d := NewDisk()
	fs := WithOverwrites(d.Mount(nil))
	file, err := fs.OpenReadWrite("/file", vfs.WriteCategoryUnspecified)
	require.NoError(t, err)
	require.NoError(t, disk.SyncDir(fs, "/"))
	overwrite := func(text string) func() {
		return func() {
			done, err := file.(disk.Overwriter).Overwrite(nil, []byte(text), 0)
			require.NoError(t, err)
			require.True(t, done)
		}
	}
	require.NoError(t, file.SyncData())
	_, err = file.WriteAt([]byte("old"), 0)
	require.NoError(t, err)
	require.Panics(t, overwrite("new"))
	require.NoError(t, file.SyncData())
	require.Panics(t, overwrite("longer"))

	overwrite("new")()
	content, err := d.Synced().files.UnsafeGetFileDataBuffer("/file")
	require.NoError(t, err)
	require.Equal(t, "new", string(content))
}
