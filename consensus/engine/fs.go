package engine

import (
	"bytes"
	"errors"
	"io"
	"os"

	"github.com/cockroachdb/pebble/v2/vfs"
	raftvfs "github.com/lni/vfs"

	"github.com/lockstep-rsm/lockstep/internal/disk"
)

// raftFS puts dragonboat's own files on the node's file system, so that a test's power cut reaches them too.
//
// Dragonboat panics at nearly every error from its files, so none reaches it as it is. One in writing a
// snapshot drops that snapshot. One in a removal or in syncing a directory, which may come where
// dragonboat can drop nothing, goes to fail instead; the log then records no further snapshot.
type raftFS struct {
	vfs.FS
	fail func(error)
}

func (fs raftFS) divert(err error) error {
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		fs.fail(err)
		return nil
	}
	return err
}

func (fs raftFS) Remove(name string) error    { return fs.divert(fs.FS.Remove(name)) }
func (fs raftFS) RemoveAll(name string) error { return fs.divert(fs.FS.RemoveAll(name)) }

type raftDir struct {
	raftFile
	fs raftFS
}

func (d raftDir) Sync() error { return d.fs.divert(d.File.Sync()) }

type raftFile struct{ vfs.File }

// writeError passes for errAborted, at which dragonboat drops the snapshot that it was writing.
type writeError struct{ error }

func (e writeError) Unwrap() error      { return e.error }
func (writeError) Is(target error) bool { return target == errAborted }

func abortive(err error) error {
	if err == nil {
		return nil
	}
	return writeError{err}
}

// Write copies p, which a vfs.File may change and dragonboat goes on using.
func (f raftFile) Write(p []byte) (int, error) {
	n, err := f.File.Write(bytes.Clone(p))
	return n, abortive(err)
}

func (f raftFile) WriteAt(p []byte, offset int64) (int, error) {
	n, err := f.File.WriteAt(p, offset)
	return n, abortive(err)
}

func (f raftFile) Sync() error { return abortive(f.File.Sync()) }

func (fs raftFS) MkdirAll(dir string, perm os.FileMode) error {
	return abortive(fs.FS.MkdirAll(dir, perm))
}

func (fs raftFS) Rename(oldname, newname string) error {
	return abortive(fs.FS.Rename(oldname, newname))
}

func wrapFile(f vfs.File, err error) (raftvfs.File, error) {
	if err != nil {
		return nil, err
	}
	return raftFile{f}, nil
}

func (f raftFile) Stat() (os.FileInfo, error) { return f.File.Stat() }

// Seek is in the interface for dragonboat's own log stores, which are not used.
func (f raftFile) Seek(int64, int) (int64, error) { return 0, errors.ErrUnsupported }

func (fs raftFS) Create(name string) (raftvfs.File, error) {
	f, err := fs.FS.Create(name, vfs.WriteCategoryUnspecified)
	if err == nil {
		f = disk.Streaming(f)
	}
	return wrapFile(f, abortive(err))
}

func (fs raftFS) Open(name string, _ ...raftvfs.OpenOption) (raftvfs.File, error) {
	return wrapFile(fs.FS.Open(name))
}

func (fs raftFS) OpenDir(name string) (raftvfs.File, error) {
	f, err := fs.FS.OpenDir(name)
	if err != nil {
		return nil, err
	}
	return raftDir{raftFile{f}, fs}, nil
}

func (fs raftFS) OpenForAppend(name string) (raftvfs.File, error) {
	f, err := fs.OpenReadWrite(name, vfs.WriteCategoryUnspecified)
	if err != nil {
		return nil, err
	}
	// Reading to the end is the only way to get there that Pebble's files have.
	if _, err := io.Copy(io.Discard, f); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return raftFile{f}, nil
}

func (fs raftFS) ReuseForWrite(oldname, newname string) (raftvfs.File, error) {
	return wrapFile(fs.FS.ReuseForWrite(oldname, newname, vfs.WriteCategoryUnspecified))
}

func (fs raftFS) Stat(name string) (os.FileInfo, error) { return fs.FS.Stat(name) }

func (fs raftFS) GetDiskUsage(path string) (raftvfs.DiskUsage, error) {
	usage, err := fs.FS.GetDiskUsage(path)
	return raftvfs.DiskUsage(usage), err
}
