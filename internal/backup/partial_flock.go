//go:build linux || darwin || freebsd || netbsd || openbsd

package backup

import (
	"os"
	"syscall"
)

// lock reports whether it has taken a lock, which lasts until the file is closed or the process ends.
func lock(file *os.File) bool {
	return syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) == nil
}
