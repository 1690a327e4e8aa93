package store

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lockstep-rsm/lockstep/internal/disk"
)

// failStopFS hides failed writes from Pebble, which answers some by panicking on a goroutine of its own, and
// others by trying again for ever. The first is kept as the failure. From then on every change seems
// to work and none is made, so the disk stays as a crash would have left it.
type failStopFS struct {
	vfs.FS
	failure *Failure
}

func (q failStopFS) change(path string, do func() error) {
	if q.failure.Err() != nil {
		return
	}
	if err := do(); err != nil {
		q.failure.Set(disk.Failedf("writing %s: %w", path, err))
	}
}

func (q failStopFS) open(path string, do func() (vfs.File, error)) (vfs.File, error) {
	var f vfs.File
	q.change(path, func() (err error) { f, err = do(); return err })
	if f == nil {
		f = disk.Nowhere()
	}
	return failStopFile{f, q, path}, nil
}

// Create also puts the steps of a change of manifest in order. Pebble makes the manifest, makes a marker that
// names it and removes the old marker, with one sync of the directory after all three. A power cut before
// that may keep any of them, and leave a marker without its manifest, or no marker at all.
func (q failStopFS) Create(name string, c vfs.DiskWriteCategory) (vfs.File, error) {
	if strings.HasPrefix(q.PathBase(name), "marker.") {
		syncDir := func() error { return disk.SyncDir(q.FS, q.PathDir(name)) }
		q.change(name, syncDir)
		defer q.change(name, syncDir)
	}
	return q.open(name, func() (vfs.File, error) { return q.FS.Create(name, c) })
}

func (q failStopFS) Open(name string, options ...vfs.OpenOption) (vfs.File, error) {
	f, err := q.FS.Open(name, options...)
	if err != nil {
		return nil, q.failure.noteRead(name, err)
	}
	return readFile{f, q.failure, name}, nil
}

func (q failStopFS) Stat(name string) (vfs.FileInfo, error) {
	info, err := q.FS.Stat(name)
	return info, q.failure.noteRead(name, err)
}

func (q failStopFS) OpenDir(name string) (vfs.File, error) {
	return q.open(name, func() (vfs.File, error) { return q.FS.OpenDir(name) })
}

func (q failStopFS) ReuseForWrite(from, to string, c vfs.DiskWriteCategory) (vfs.File, error) {
	return q.open(to, func() (vfs.File, error) { return q.FS.ReuseForWrite(from, to, c) })
}

func (q failStopFS) Remove(name string) error {
	q.change(name, func() error {
		if err := q.FS.Remove(name); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return nil
	})
	return nil
}

func (q failStopFS) Rename(from, to string) error {
	q.change(to, func() error { return q.FS.Rename(from, to) })
	return nil
}

func (q failStopFS) MkdirAll(dir string, perm os.FileMode) error {
	q.change(dir, func() error { return q.FS.MkdirAll(dir, perm) })
	return nil
}

// List is the one read that Open makes after it has begun to compact. If Open failed then, it would free what the
// compaction uses, which would panic. A wrong answer does no harm, since nothing is changed after a failure.
func (q failStopFS) List(dir string) ([]string, error) {
	names, err := q.FS.List(dir)
	if err != nil {
		q.failure.Set(disk.Failedf("listing %s: %w", dir, err))
	}
	return names, nil
}

// Lock leaves locking to the store, which holds the directory even while it replaces its database.
func (failStopFS) Lock(string) (io.Closer, error) { return io.NopCloser(nil), nil }

type failStopFile struct {
	vfs.File
	fs   failStopFS
	path string
}

func (f failStopFile) Write(p []byte) (int, error) {
	f.fs.change(f.path, func() error { _, err := f.File.Write(p); return err })
	return len(p), nil
}

func (f failStopFile) Sync() error {
	f.fs.change(f.path, f.File.Sync)
	return nil
}

func (f failStopFile) SyncData() error {
	f.fs.change(f.path, f.File.SyncData)
	return nil
}

func (f failStopFile) SyncTo(length int64) (full bool, _ error) {
	f.fs.change(f.path, func() (err error) { full, err = f.File.SyncTo(length); return err })
	return full, nil
}

func (f failStopFile) Close() error {
	err := f.File.Close()
	f.fs.change(f.path, func() error { return err })
	return nil
}

// readFile passes errors on, and notes them as the disk's.
type readFile struct {
	vfs.File
	failure *Failure
	path    string
}

func (f readFile) Read(p []byte) (int, error) {
	n, err := f.File.Read(p)
	return n, f.failure.noteRead(f.path, err)
}

func (f readFile) ReadAt(p []byte, offset int64) (int, error) {
	n, err := f.File.ReadAt(p, offset)
	return n, f.failure.noteRead(f.path, err)
}

func (f readFile) Stat() (vfs.FileInfo, error) {
	info, err := f.File.Stat()
	return info, f.failure.noteRead(f.path, err)
}

func (f readFile) Close() error { return f.failure.noteRead(f.path, f.File.Close()) }
