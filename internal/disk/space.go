package disk

import (
	"math"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// Free is how many bytes this user may still write under dir. A file system that does not say has no limit.
func Free(fs vfs.FS, dir string) int64 {
	usage, err := fs.GetDiskUsage(dir)
	if err != nil || usage.TotalBytes == 0 {
		return math.MaxInt64
	}
	return int64(min(usage.AvailBytes, math.MaxInt64))
}

// reserveInterval is how much a file may grow between two looks at the free space.
const reserveInterval = 1 << 20

// Reserving returns a file system on which a large new file fails before it takes the last free bytes.
// Snapshots are written through one, since a snapshot can be given up and the log cannot.
func Reserving(fs vfs.FS, bytes int64) vfs.FS { return reservingFS{fs, bytes} }

type reservingFS struct {
	vfs.FS
	reserve int64
}

func (fs reservingFS) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	f, err := fs.FS.Create(name, category)
	if err != nil {
		return nil, err
	}
	return &reservingFile{File: f, fs: fs, name: name}, nil
}

type reservingFile struct {
	vfs.File
	fs        reservingFS
	name      string
	unchecked int64
}

func (f *reservingFile) Write(p []byte) (int, error) {
	f.unchecked += int64(len(p))
	if f.unchecked >= reserveInterval {
		if free := Free(f.fs.FS, f.fs.PathDir(f.name)); free-int64(len(p)) < f.fs.reserve {
			return 0, Failedf("no room for %s: %d bytes are free, and %d are kept for the log", f.name, free, f.fs.reserve)
		}
		f.unchecked = 0
	}
	return f.File.Write(p)
}
