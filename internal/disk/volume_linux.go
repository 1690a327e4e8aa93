package disk

import "golang.org/x/sys/unix"

// isMountPoint goes by the devices before Linux 5.8, and so misses a bind mount within one file system there.
func isMountPoint(fd uintptr) bool {
	var s unix.Statx_t
	if unix.Statx(int(fd), "", unix.AT_EMPTY_PATH, 0, &s) == nil && s.Attributes_mask&unix.STATX_ATTR_MOUNT_ROOT != 0 {
		return s.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0
	}
	var own, parent unix.Stat_t
	return unix.Fstat(int(fd), &own) == nil && unix.Fstatat(int(fd), "..", &parent, 0) == nil && own.Dev != parent.Dev
}
