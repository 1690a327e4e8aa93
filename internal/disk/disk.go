// Package disk makes changes to files and directories durable, locks them, and names the ways in which they fail.
package disk

import (
	"errors"
	"io"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// Streaming returns a file that is written back as it grows. Otherwise a large one would pile up dirty pages, and
// its final sync would hold up the log's. Where the only way to do that is a full sync, which also commits the journal
// and flushes the disk's cache, it is done less often.
func Streaming(f vfs.File) vfs.File {
	const writeBackBytes, fullSyncBytes = 1 << 20, 16 << 20
	if ranged, ok := withRangeSync(f); ok {
		return vfs.NewSyncingFile(ranged, vfs.SyncingFileOptions{BytesPerSync: writeBackBytes})
	}
	return vfs.NewSyncingFile(f, vfs.SyncingFileOptions{BytesPerSync: fullSyncBytes})
}

// ReadFile is os.ReadFile for any file system.
func ReadFile(fs vfs.FS, path string) ([]byte, error) {
	f, err := fs.Open(path)
	if err != nil {
		return nil, err
	}
	data, err := io.ReadAll(f)
	return data, errors.Join(err, f.Close())
}

// SyncDir makes the creation, renaming and removal of a directory's files survive a power cut.
func SyncDir(fs vfs.FS, dir string) error {
	f, err := fs.OpenDir(dir)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

// MakeDir creates a directory and any missing parents, durably, and private to their owner.
func MakeDir(fs vfs.FS, dir string) error {
	parent := fs.PathDir(dir)
	if _, err := fs.Stat(parent); err != nil && parent != dir {
		if err := MakeDir(fs, parent); err != nil {
			return err
		}
	}
	if err := fs.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	return SyncDir(fs, parent)
}

// Replace gives a file new content, durably. A crash or a failure leaves the old content or the new.
func Replace(fs vfs.FS, path string, write func(io.Writer) error) error {
	temporary := path + ".tmp"
	f, err := fs.Create(temporary, vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	f = Streaming(f)
	err = write(f)
	if err == nil {
		err = f.Sync()
	}
	err = errors.Join(err, f.Close())
	if err == nil {
		err = fs.Rename(temporary, path)
	}
	if err != nil {
		_ = fs.Remove(temporary) // the next attempt overwrites it
		return err
	}
	return SyncDir(fs, fs.PathDir(path))
}

// Nowhere returns an empty file that is on no disk, for a library that cannot be told of a failure.
func Nowhere() vfs.File {
	f, _ := vfs.NewMem().Create("nowhere", vfs.WriteCategoryUnspecified) // it cannot fail
	return f
}
