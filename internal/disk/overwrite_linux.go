package disk

import (
	"fmt"
	"unsafe"

	"github.com/cockroachdb/pebble/v2/vfs"
	"golang.org/x/sys/unix"
)

// osFile is a file of the operating system with no wrapper in between, so its descriptor may be written to.
type osFile struct {
	vfs.File
	// The first Overwrite checks whether the file is suitable.
	checked, suitable bool
}

func withOverwrite(file vfs.File) vfs.File { return &osFile{File: file} }

func (f *osFile) Overwrite(q *Queue, p []byte, offset int64) (bool, error) {
	if !f.checked {
		f.checked, f.suitable = true, suitsAIO(int(f.Fd()))
	}
	if !f.suitable {
		return false, nil
	}
	return q.write(f.Fd(), p, offset)
}

// Allocate gives a file disk space for size bytes, if it can. It reports whether the file is now at least that long,
// so that after a sync all of it can take an Overwrite.
func Allocate(file vfs.File, size int64) bool {
	if f, ok := unwrap(file).(*osFile); ok {
		return unix.Fallocate(int(f.Fd()), 0, 0, size) == nil
	}
	_ = file.Preallocate(0, size) // a full disk fails the writes that follow
	return false
}

// suitsAIO reports whether a write with RWF_DSYNC is known to be both asynchronous and durable. Without O_DIRECT it
// would block. The kernel leaves the flag to each file system, and one that ignored it would give no sign, so only
// ext4 and XFS are trusted.
func suitsAIO(fd int) bool {
	var system unix.Utsname
	flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0)
	return err == nil && flags&unix.O_DIRECT != 0 &&
		isExt4OrXFS(fd) && unix.Uname(&system) == nil && honoursDSync(unix.ByteSliceToString(system.Release[:]))
}

func isExt4OrXFS(fd int) bool {
	var fs unix.Statfs_t
	return unix.Fstatfs(fd, &fs) == nil && (fs.Type == unix.EXT4_SUPER_MAGIC || fs.Type == unix.XFS_SUPER_MAGIC)
}

// pageWriter returns a function that writes from the start of a file's first page, and reports whether it has. It does not
// tell Go's scheduler of the call, for the reason that Queue.submit gives. So it is only for a page that is in the cache,
// just after the disk has completed a write. It is nil unless the file is on a local file system that is known to be quick.
func pageWriter(file vfs.File) func([]byte) bool {
	f, ok := unwrap(file).(*osFile)
	if !ok || !isExt4OrXFS(int(f.Fd())) {
		return nil
	}
	fd := f.Fd()
	return func(p []byte) bool {
		n, _, errno := unix.RawSyscall6(unix.SYS_PWRITE64, fd, uintptr(unsafe.Pointer(&p[0])), uintptr(len(p)), 0, 0, 0)
		return errno == 0 && int(n) == len(p)
	}
}

// honoursDSync takes a kernel's release. AIO has had RWF_DSYNC since 4.13, but it could hang ext4 until 4.16, and
// until 4.20 XFS could complete a write to preallocated space before it was durable. By 5.10 both share the mended code.
func honoursDSync(release string) bool {
	var major, minor int
	_, err := fmt.Sscanf(release, "%d.%d", &major, &minor)
	return err == nil && (major > 5 || (major == 5 && minor >= 10))
}
