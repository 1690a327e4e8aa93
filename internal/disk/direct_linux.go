package disk

import "golang.org/x/sys/unix"

// SetDirect turns O_DIRECT on or off. It fails for a file system that has no O_DIRECT, and for a file that has no descriptor.
func SetDirect(fd uintptr, on bool) error {
	flags, err := unix.FcntlInt(fd, unix.F_GETFL, 0)
	if err != nil {
		return err
	}
	flags &^= unix.O_DIRECT
	if on {
		flags |= unix.O_DIRECT
	}
	_, err = unix.FcntlInt(fd, unix.F_SETFL, flags)
	return err
}
