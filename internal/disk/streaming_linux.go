package disk

import (
	"os"

	"github.com/cockroachdb/pebble/v2/vfs"
	"golang.org/x/sys/unix"
)

// withRangeSync gives a file a SyncTo that only starts to write back, as Pebble does on ext4 alone. Other file systems
// may take the call and do nothing. A call with no flags finds a sandbox that refuses it.
func withRangeSync(f vfs.File) (_ vfs.File, ok bool) {
	fd := f.Fd()
	return rangeSyncFile{f}, fd != vfs.InvalidFd && isExt4OrXFS(int(fd)) && unix.SyncFileRange(int(fd), 0, 0, 0) == nil
}

type rangeSyncFile struct{ vfs.File }

func (f rangeSyncFile) SyncTo(length int64) (fullSync bool, _ error) {
	return false, os.NewSyscallError("sync_file_range", unix.SyncFileRange(int(f.Fd()), 0, length, unix.SYNC_FILE_RANGE_WAIT_BEFORE|unix.SYNC_FILE_RANGE_WRITE))
}
