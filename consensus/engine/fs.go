package engine

import (
	"bytes"
	"errors"
	"os"
	"strings"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2/vfs"
	raftvfs "github.com/lni/vfs"

	"github.com/lockstep-rsm/lockstep/internal/disk"
)

// raftFS puts dragonboat's own files on the node's file system, so that a test's power cut reaches them too.
//
// Dragonboat panics at nearly every error from its files, so none reaches it as it is. One in writing a
// snapshot drops that snapshot. Any other, which may come where dragonboat can drop nothing, fails the
// engine instead; the log then records no further snapshot, and nothing more is removed.
type raftFS struct {
	vfs.FS
	failure *failure
	db      *logDB
	// started is set once dragonboat has made its directories.
	started *atomic.Bool
}

func (fs raftFS) divert(doing, name string, err error) {
	if err != nil {
		fs.failure.set(disk.Failedf("%s %s: %w", doing, name, err))
	}
}

func (fs raftFS) remove(name string, remove func(string) error) error {
	if fs.failure.err() == nil {
		if err := remove(name); !errors.Is(err, os.ErrNotExist) {
			fs.divert("removing", name, err)
		}
	}
	return nil
}

func (fs raftFS) Remove(name string) error    { return fs.remove(name, fs.FS.Remove) }
func (fs raftFS) RemoveAll(name string) error { return fs.remove(name, fs.FS.RemoveAll) }

// raftDir is a directory that never fails.
type raftDir struct {
	raftFile
	fs   raftFS
	name string
}

func (d raftDir) Stat() (os.FileInfo, error) { return fileInfo{dir: true}, nil }

func (d raftDir) Sync() error {
	d.fs.divert("syncing", d.name, d.File.Sync())
	return nil
}

func (d raftDir) Close() error {
	d.fs.divert("closing", d.name, d.File.Close())
	return nil
}

// fileInfo has all that dragonboat asks of an open directory, or of a snapshot file.
type fileInfo struct {
	os.FileInfo
	size int64
	dir  bool
}

func (i fileInfo) Size() int64 { return i.size }
func (i fileInfo) IsDir() bool { return i.dir }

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

func (f raftFile) Sync() error  { return abortive(f.File.Sync()) }
func (f raftFile) Close() error { return abortive(f.File.Close()) }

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
	if strings.HasSuffix(name, snapshotSuffix) {
		return openSnapshot(fs.FS, name, fs.failure), nil
	}
	return wrapFile(fs.FS.Open(name))
}

func (fs raftFS) OpenDir(name string) (raftvfs.File, error) {
	f, err := fs.FS.OpenDir(name)
	if errors.Is(err, os.ErrNotExist) && !fs.started.Load() {
		return nil, err
	} else if err != nil {
		fs.divert("opening", name, err)
		f = disk.Nowhere()
	}
	return raftDir{raftFile{f}, fs, name}, nil
}

// OpenForAppend is for dragonboat's own transfer of snapshots, which is not used.
func (raftFS) OpenForAppend(string) (raftvfs.File, error) { return nil, errors.ErrUnsupported }

func (fs raftFS) ReuseForWrite(oldname, newname string) (raftvfs.File, error) {
	return wrapFile(fs.FS.ReuseForWrite(oldname, newname, vfs.WriteCategoryUnspecified))
}

// Stat answers for a snapshot file from memory. Dragonboat looks at one that it has just saved, and
// panics unless it is there with the right size.
func (fs raftFS) Stat(name string) (os.FileInfo, error) {
	if s, _ := fs.db.GetSnapshot(0, 0); name == s.Filepath {
		return fileInfo{size: int64(s.FileSize)}, nil
	}
	return fs.FS.Stat(name)
}

func (fs raftFS) GetDiskUsage(path string) (raftvfs.DiskUsage, error) {
	usage, err := fs.FS.GetDiskUsage(path)
	return raftvfs.DiskUsage(usage), err
}
