package disk

import (
	"errors"
	"os"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// aioRequest is struct iocb of linux/aio_abi.h.
type aioRequest struct {
	_ uint64
	// writeFlags has aio_rw_flags in its high half, in either byte order. The low half is the kernel's.
	writeFlags     uint64
	opcode         uint16
	_              int16
	fd             uint32
	buffer, length uint64
	offset         int64
	_              uint64
	flags, eventFD uint32
}

// aioEvent is struct io_event. Its result is a count of bytes, or a negated errno.
type aioEvent struct {
	_, _      uint64
	result, _ int64
}

const (
	aioWrite       = 1 // IOCB_CMD_PWRITE
	aioSignalEvent = 1 // IOCB_FLAG_RESFD
)

// Queue carries one Overwrite at a time, to any file, by the kernel's asynchronous I/O. The zero value is ready, and
// takes nothing from the kernel before its first write. It must not be copied, and is not safe for concurrent use.
type Queue struct {
	context uintptr
	// unavailable is set if the kernel has refused a context, and by Close.
	unavailable bool

	// The kernel adds to the eventfd at each completion. Go's poller is edge-triggered, so it is never read.
	eventFile *os.File
	eventConn syscall.RawConn
	// collected is q.collect, bound once so that no write allocates.
	collected func(uintptr) bool

	// buffer keeps what is being written alive, and off any stack, since request has only its address.
	buffer     []byte
	request    aioRequest
	event      aioEvent
	collectErr error
	// begun is when the last write that has completed began.
	begun time.Time
}

// write has the results of Overwrite.
func (q *Queue) write(fd uintptr, p []byte, offset int64) (bool, error) {
	if q.context == 0 && !q.unavailable && q.open() != nil {
		// A sandbox or the limit fs.aio-max-nr may refuse it, and ordinary writes do the same job.
		_ = q.Close()
	}
	if q.unavailable {
		return false, nil
	}
	q.buffer = p
	defer func() { q.buffer = nil }()
	r := &q.request
	r.fd, r.buffer, r.length, r.offset = uint32(fd), uint64(uintptr(unsafe.Pointer(unsafe.SliceData(p)))), uint64(len(p)), offset
	begun := time.Now()
	if q.submit(begun) != 0 {
		// Nothing has begun. If the cause is the file, the ordinary write will name it.
		return false, nil
	}
	if err := errors.Join(q.await(), q.collectErr); err != nil {
		// Close waits for the write.
		return false, errors.Join(err, q.Close())
	}
	q.begun = begun
	return q.event.outcome(len(p))
}

// submit does not tell Go's scheduler of the call while the disk keeps up. An ordinary system call wakes the runtime's
// monitor thread, which costs a node a tenth of its speed. But the call can wait, for a full device queue or for the file
// system's journal, and a raw one then holds up the garbage collector. RWF_NOWAIT would prevent that, but a mirror may
// report success for such a write when only one of its disks has taken it.
func (q *Queue) submit(now time.Time) (errno syscall.Errno) {
	requests := [1]*aioRequest{&q.request}
	if now.Sub(q.begun) < keepsUpWithin {
		_, _, errno = unix.RawSyscall(unix.SYS_IO_SUBMIT, q.context, 1, uintptr(unsafe.Pointer(&requests)))
	} else {
		_, _, errno = unix.Syscall(unix.SYS_IO_SUBMIT, q.context, 1, uintptr(unsafe.Pointer(&requests)))
	}
	return errno
}

// outcome leaves a write that was short, interrupted or refused to the ordinary one, which finishes it or says what is wrong.
func (e aioEvent) outcome(length int) (bool, error) {
	if errno := syscall.Errno(-e.result); e.result < 0 && errno != unix.EINTR && errno != unix.EAGAIN && errno != unix.EINVAL {
		return false, errno
	}
	return e.result == int64(length), nil
}

// await parks the goroutine until the write has completed.
func (q *Queue) await() error { return q.eventConn.Read(q.collected) }

// collect takes the completion if there is one, and reports whether the wait is over. It never blocks.
func (q *Queue) collect(uintptr) bool {
	var noWait unix.Timespec
	n, _, errno := unix.RawSyscall6(unix.SYS_IO_GETEVENTS, q.context, 0, 1, uintptr(unsafe.Pointer(&q.event)), uintptr(unsafe.Pointer(&noWait)), 0)
	if errno == unix.EINTR {
		// The kernel says so only when it has found no completion, so the eventfd is yet to be signalled.
		return false
	} else if errno != 0 {
		q.collectErr = os.NewSyscallError("io_getevents", errno)
		return true
	}
	return n == 1
}

func (q *Queue) open() error {
	fd, err := unix.Eventfd(0, unix.EFD_NONBLOCK|unix.EFD_CLOEXEC)
	if err != nil {
		return err
	}
	q.eventFile, q.collected = os.NewFile(uintptr(fd), "eventfd"), q.collect
	q.request = aioRequest{opcode: aioWrite, writeFlags: unix.RWF_DSYNC << 32, flags: aioSignalEvent, eventFD: uint32(fd)}
	// This fails unless the poller has taken the descriptor.
	if err := q.eventFile.SetReadDeadline(time.Time{}); err != nil {
		return err
	}
	if q.eventConn, err = q.eventFile.SyscallConn(); err != nil {
		return err
	}
	if _, _, errno := unix.Syscall(unix.SYS_IO_SETUP, 1, uintptr(unsafe.Pointer(&q.context)), 0); errno != 0 {
		return errno
	}
	// A sandbox that refuses only this call must be found before a write depends on it.
	q.collect(0)
	return q.collectErr
}

// Close makes the queue decline all further writes. If it has been used, that takes the kernel some tens of milliseconds.
func (q *Queue) Close() (err error) {
	if q.context != 0 {
		if _, _, errno := unix.Syscall(unix.SYS_IO_DESTROY, q.context, 0, 0); errno != 0 {
			err = os.NewSyscallError("io_destroy", errno)
		}
	}
	if q.eventFile != nil {
		err = errors.Join(err, q.eventFile.Close())
	}
	*q = Queue{unavailable: true}
	return err
}
