package disk

import (
	"errors"
	"fmt"
	"syscall"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// LockName is the file that Lock keeps in a directory.
const LockName = "LOCK"

// Lock keeps everyone else out of a directory, until unlock or the end of the process.
//
// The vfs lock is a POSIX one, which does not hold against its own process under another spelling of the
// path, and lapses if that process closes the file elsewhere, say in making a backup. So the directory
// itself is locked too, and first.
func Lock(fs vfs.FS, dir string) (unlock func() error, err error) {
	inUse := func(err error) error {
		return fmt.Errorf("%s is locked (%w): another process, or another node in this one, is using it; "+
			"stop that one, or give this node a directory of its own", dir, err)
	}
	handle, err := fs.OpenDir(dir)
	if err != nil {
		return nil, Failedf("locking %s: %w", dir, err)
	}
	if err := lockHandle(handle.Fd()); err != nil {
		return nil, errors.Join(inUse(err), handle.Close())
	}
	release := func() error {
		unlockHandle(handle.Fd())
		return handle.Close()
	}
	lock, err := fs.Lock(fs.PathJoin(dir, LockName))
	switch {
	case err == nil:
		return func() error { return errors.Join(lock.Close(), release()) }, nil
	case errors.Is(err, syscall.EAGAIN):
		return nil, errors.Join(inUse(err), release())
	}
	return nil, errors.Join(Failedf("locking %s: %w", dir, err), release())
}
