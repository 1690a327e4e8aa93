package disk

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// syncCounter is a file on a file system on which Pebble writes back by a full sync: any but ext4.
type syncCounter struct {
	vfs.File
	syncs int
}

func (f *syncCounter) SyncTo(int64) (bool, error) { return true, f.Sync() }
func (f *syncCounter) SyncData() error            { return f.Sync() }

func (f *syncCounter) Sync() error {
	f.syncs++
	return nil
}

func TestALargeFileIsSeldomFullySynced(t *testing.T) {
	const megabytes = 40
	write := func(file vfs.File) (syncs int) {
		counter, block := &syncCounter{File: file}, make([]byte, 1<<20)
		streaming := Streaming(counter)
		for range megabytes {
			_, err := streaming.Write(block)
			require.NoError(t, err)
		}
		syncs = counter.syncs
		require.NoError(t, streaming.Close())
		require.Equal(t, syncs+1, counter.syncs, "the end is synced")
		return syncs
	}
	require.Equal(t, 2, write(Nowhere()), "without a way to write back a range, dirty pages are still bounded")
	file, err := Private().Create(filepath.Join(t.TempDir(), "file"), vfs.WriteCategoryUnspecified)
	require.NoError(t, err)
	if isExt4OrXFS(int(file.Fd())) {
		require.Zero(t, write(file))
	} else {
		require.Equal(t, 2, write(file))
	}
}

// pickyFile lets O_DIRECT be set, and then refuses the writes.
type pickyFile struct{ vfs.File }

func (f pickyFile) Write(p []byte) (int, error) {
	if flags, _ := unix.FcntlInt(f.Fd(), unix.F_GETFL, 0); flags&unix.O_DIRECT != 0 {
		return 0, unix.EINVAL
	}
	return f.File.Write(p)
}

func TestAnUncachedFileUsesThePageCacheIfDirectIOIsRefused(t *testing.T) {
	var w Uncached
	for _, size := range []int{3*pageBytes + 1, 1<<20 + 1} {
		path, content := filepath.Join(t.TempDir(), "file"), bytes.Repeat([]byte{'a'}, size)
		file, err := Private().Create(path, vfs.WriteCategoryUnspecified)
		require.NoError(t, err)
		w.Start(pickyFile{file})
		require.NoError(t, w.Write(content))
		require.NoError(t, w.Finish())
		require.NoError(t, file.Close())
		written, err := os.ReadFile(path)
		require.NoError(t, err)
		require.True(t, bytes.Equal(content, written))
	}
}
