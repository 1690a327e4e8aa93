//go:build linux || darwin || freebsd || netbsd || openbsd

package disk

import (
	"errors"
	"syscall"
)

// lockHandle fails only if another holds the lock. Not every file system has such locks.
func lockHandle(fd uintptr) error { return flock(fd, syscall.LOCK_EX) }

func shareHandle(fd uintptr) error { return flock(fd, syscall.LOCK_SH) }

func flock(fd uintptr, how int) error {
	if err := syscall.Flock(int(fd), how|syscall.LOCK_NB); errors.Is(err, syscall.EWOULDBLOCK) {
		return err
	}
	return nil
}

// unlockHandle does not leave it to Close, since a child that is being started shares the handle for a moment.
func unlockHandle(fd uintptr) { _ = syscall.Flock(int(fd), syscall.LOCK_UN) }
