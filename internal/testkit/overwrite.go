package testkit

import (
	"fmt"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lockstep-rsm/lockstep/internal/disk"
)

// declineEvery spaces the overwrites that are declined, as a kernel may decline any. So the ordinary write runs too.
const declineEvery = 4

// WithOverwrites makes a disk.Overwriter of each file that is opened for reading and writing. The file system
// underneath sees an overwrite as a write and a sync, and may fail or cut either.
//
// A real overwrite makes only its own range durable, which is the same only if the file has nothing else to sync.
// So one panics unless the file has been synced since it was opened and last written, and was large enough then.
func WithOverwrites(fs vfs.FS) vfs.FS { return &overwritingFS{FS: fs} }

type overwritingFS struct {
	vfs.FS
	overwrites atomic.Int64
}

func (fs *overwritingFS) OpenReadWrite(path string, category vfs.DiskWriteCategory, options ...vfs.OpenOption) (vfs.File, error) {
	file, err := fs.FS.OpenReadWrite(path, category, options...)
	if err != nil {
		return nil, err
	}
	return &overwritingFile{File: file, fs: fs, path: path}, nil
}

type overwritingFile struct {
	vfs.File
	fs     *overwritingFS
	path   string
	synced atomic.Bool
	// size is the file's, or less. It follows from the writes, so that it costs no operation that a test could fail.
	size atomic.Int64
}

// Identity is for disk.Identify.
func (f *overwritingFile) Identity() uint64 {
	identity, _ := disk.Identify(f.File)
	return identity
}

func (f *overwritingFile) Stat() (vfs.FileInfo, error) {
	info, err := f.File.Stat()
	if err == nil {
		f.size.Store(info.Size())
	}
	return info, err
}

func (f *overwritingFile) Write(p []byte) (int, error) {
	f.synced.Store(false)
	return f.File.Write(p)
}

func (f *overwritingFile) WriteAt(p []byte, offset int64) (int, error) {
	f.synced.Store(false)
	n, err := f.File.WriteAt(p, offset)
	if n > 0 {
		f.size.Store(max(f.size.Load(), offset+int64(n)))
	}
	return n, err
}

func (f *overwritingFile) Sync() error     { return f.afterSync(f.File.Sync()) }
func (f *overwritingFile) SyncData() error { return f.afterSync(f.File.SyncData()) }

func (f *overwritingFile) afterSync(err error) error {
	f.synced.Store(err == nil)
	return err
}

func (f *overwritingFile) Overwrite(_ *disk.Queue, p []byte, offset int64) (bool, error) {
	if !f.synced.Load() {
		panic(fmt.Sprintf("an overwrite of %s, whose earlier writes may not be durable", f.path))
	}
	if end, size := offset+int64(len(p)), f.size.Load(); end > size {
		panic(fmt.Sprintf("an overwrite of %s up to offset %d, beyond its size of %d", f.path, end, size))
	}
	if f.fs.overwrites.Add(1)%declineEvery == 0 {
		return false, nil
	}
	_, err := f.WriteAt(p, offset)
	if err == nil {
		err = f.SyncData()
	}
	return err == nil, err
}
