//go:build unix

package private

import (
	"io/fs"
	"syscall"
)

func isOpen(info fs.FileInfo) bool { return info.Mode().Perm()&^DirMode != 0 }

func isRoots(info fs.FileInfo) bool {
	stat, ok := info.Sys().(*syscall.Stat_t)
	return ok && stat.Uid == 0
}

// isExposed lets the group read a file of root's, which is how Kubernetes and system packages hand a
// secret to a service that is not root.
func isExposed(info fs.FileInfo) bool {
	if isRoots(info) {
		return info.Mode().Perm()&0o037 != 0
	}
	return isOpen(info)
}
