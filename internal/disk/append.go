package disk

import (
	"errors"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// Append opens a large file, or creates it, so that Write adds to its end. It also returns the size. The file keeps to
// the reserve of a file system from Reserving, as a new one does.
func Append(fs vfs.FS, path string) (vfs.File, int64, error) {
	f, err := fs.OpenReadWrite(path, vfs.WriteCategoryUnspecified)
	if err != nil {
		return nil, 0, err
	}
	info, err := f.Stat()
	if err != nil {
		return nil, 0, errors.Join(err, f.Close())
	}
	f = &appendingFile{File: f, end: info.Size()}
	if reserving, ok := fs.(reservingFS); ok {
		f = &reservingFile{File: f, fs: reserving, name: path}
	}
	return Streaming(f), info.Size(), nil
}

// appendingFile keeps its own offset, since Pebble's files cannot seek.
type appendingFile struct {
	vfs.File
	end int64
}

func (f *appendingFile) Write(p []byte) (int, error) {
	n, err := f.WriteAt(p, f.end)
	f.end += int64(n)
	return n, err
}
