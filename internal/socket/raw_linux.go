//go:build !race

package socket

import (
	"syscall"
	"unsafe"
)

// These calls do not tell Go's scheduler of themselves, which is safe since the sockets never block. An ordinary
// system call wakes the runtime's monitor thread, and on a node that is mostly idle that costs more than the call.

const (
	hasRawIO = true
	// maxParts is IOV_MAX.
	maxParts = 1024
)

func read(fd uintptr, into []byte) (int, error) {
	n, _, errno := syscall.RawSyscall(syscall.SYS_READ, fd, uintptr(unsafe.Pointer(&into[0])), uintptr(len(into)))
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}

type vector []syscall.Iovec

// write returns how many bytes the socket has taken, which is 0 after any error. No part may be empty.
func (v *vector) write(fd uintptr, parts [][]byte) int {
	iovecs := (*v)[:0]
	for _, part := range parts[:min(len(parts), maxParts)] {
		iovecs = append(iovecs, syscall.Iovec{Base: &part[0]})
		iovecs[len(iovecs)-1].SetLen(len(part))
	}
	n, _, errno := syscall.RawSyscall(syscall.SYS_WRITEV, fd, uintptr(unsafe.Pointer(&iovecs[0])), uintptr(len(iovecs)))
	clear(iovecs)
	*v = iovecs
	if errno != 0 {
		return 0
	}
	return int(n)
}
