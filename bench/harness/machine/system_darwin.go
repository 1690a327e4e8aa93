package machine

import (
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

func cpuModel() string {
	if model, err := unix.Sysctl("machdep.cpu.brand_string"); err == nil {
		return model
	}
	return runtime.GOARCH
}

func fileSystem(dir string) string {
	var stat unix.Statfs_t
	if unix.Statfs(dir, &stat) != nil {
		return "unknown file system"
	}
	return unix.ByteSliceToString(stat.Fstypename[:])
}

// syncData is F_FULLFSYNC, the only call here that empties the drive's cache.
func syncData(file *os.File) error { return file.Sync() }
