package log

import (
	"math"
	"sync/atomic"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/lockstep-rsm/lockstep/internal/disk"
)

// pickyFS lets O_DIRECT be set, and then refuses the I/O, as a disk does whose blocks are larger than a page.
type pickyFS struct {
	vfs.FS
	reads, writes atomic.Bool
	refused       atomic.Int64
}

type pickyFile struct {
	vfs.File
	fs *pickyFS
}

func (fs *pickyFS) OpenReadWrite(path string, category vfs.DiskWriteCategory, options ...vfs.OpenOption) (vfs.File, error) {
	file, err := fs.FS.OpenReadWrite(path, category, options...)
	return pickyFile{file, fs}, err
}

func (f pickyFile) refuses(kind *atomic.Bool) bool {
	if flags, _ := unix.FcntlInt(f.Fd(), unix.F_GETFL, 0); flags&unix.O_DIRECT == 0 || !kind.Load() {
		return false
	}
	f.fs.refused.Add(1)
	return true
}

func (f pickyFile) WriteAt(p []byte, offset int64) (int, error) {
	if f.refuses(&f.fs.writes) {
		return 0, unix.EINVAL
	}
	return f.File.WriteAt(p, offset)
}

func (f pickyFile) ReadAt(p []byte, offset int64) (int, error) {
	if f.refuses(&f.fs.reads) {
		return 0, unix.EINVAL
	}
	return f.File.ReadAt(p, offset)
}

func TestALogUsesThePageCacheIfDirectIOIsRefused(t *testing.T) {
	const steps = 20
	for _, refused := range []string{"reads", "writes"} {
		t.Run(refused, func(t *testing.T) {
			fs := &pickyFS{FS: disk.Private()}
			a := newAppender(t, Options{FS: fs, SegmentBytes: 16 << 10, CacheBytes: 1}, 1, 1000)
			if !a.writer.active.direct.Load() {
				t.Skip("this file system has no O_DIRECT")
			}
			fs.reads.Store(refused == "reads")
			fs.writes.Store(refused == "writes")
			for range steps {
				a.step(t)
				awaitStandby(a.Log)
			}
			for range 2 {
				entries, err := a.Entries(1, steps+1, math.MaxInt)
				require.NoError(t, err)
				require.Len(t, entries, steps)
				require.NoError(t, a.Close())
				a.Log, err = Open(a.options)
				require.NoError(t, err)
			}
			require.NotZero(t, fs.refused.Load())
		})
	}
}
