package engine

import (
	"errors"
	"io"
	"os"

	"github.com/cockroachdb/pebble/v2/vfs"
	raftvfs "github.com/lni/vfs"
)

// adaptFS puts dragonboat's own files on the node's file system, so that a test's power cut reaches them too.
func adaptFS(fs vfs.FS) raftvfs.FS {
	if fs == vfs.Default {
		return raftvfs.Default
	}
	return raftFS{fs}
}

type raftFS struct{ vfs.FS }

type raftFile struct{ vfs.File }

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
	return wrapFile(fs.FS.Create(name, vfs.WriteCategoryUnspecified))
}

func (fs raftFS) Open(name string, _ ...raftvfs.OpenOption) (raftvfs.File, error) {
	return wrapFile(fs.FS.Open(name))
}

func (fs raftFS) OpenDir(name string) (raftvfs.File, error) { return wrapFile(fs.FS.OpenDir(name)) }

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
