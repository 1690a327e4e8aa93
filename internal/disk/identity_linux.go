package disk

import (
	"hash/fnv"
	"os"
	"syscall"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"golang.org/x/sys/unix"
)

// Boot names this run of the kernel, and so of its page cache. It is 0 if the system does not say.
func Boot() uint64 {
	id, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return 0
	}
	sum := fnv.New64()
	sum.Write(id)
	return sum.Sum64()
}

// identify includes the birth time, since an inode's number may be used again.
func identify(file vfs.File) (identity uint64, changed time.Time) {
	var s unix.Statx_t
	if file.Fd() == vfs.InvalidFd || unix.Statx(int(file.Fd()), "", unix.AT_EMPTY_PATH, unix.STATX_INO|unix.STATX_BTIME|unix.STATX_CTIME, &s) != nil {
		return 0, time.Time{}
	}
	identity = s.Ino<<32 | s.Ino>>32
	if s.Mask&unix.STATX_BTIME != 0 {
		identity ^= uint64(time.Unix(s.Btime.Sec, int64(s.Btime.Nsec)).UnixNano())
	}
	return identity, time.Unix(s.Ctime.Sec, int64(s.Ctime.Nsec))
}

// Inode is 0 for a file in memory.
func Inode(info os.FileInfo) uint64 {
	if s, ok := info.Sys().(*syscall.Stat_t); ok {
		return s.Ino
	}
	return 0
}
