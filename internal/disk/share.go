package disk

import (
	"errors"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// ErrInUse means that Lock has the directory.
var ErrInUse = errors.New("a node is running on it")

// Share keeps Lock out of a directory, and lets other readers in. It writes nothing, so it needs the lock on
// the directory itself, and does nothing where the system has none.
func Share(fs vfs.FS, dir string) (unlock func() error, err error) {
	handle, err := fs.OpenDir(dir)
	if err != nil {
		return nil, err
	}
	if shareHandle(handle.Fd()) != nil {
		return nil, errors.Join(ErrInUse, handle.Close())
	}
	return func() error {
		unlockHandle(handle.Fd())
		return handle.Close()
	}, nil
}
