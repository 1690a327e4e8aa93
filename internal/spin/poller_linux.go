package spin

import (
	"cmp"
	"errors"
	"os"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// poller has an eventfd, which is never read: Go's poller is edge-triggered, and the counter has 64 bits.
type poller struct {
	file *os.File
	conn syscall.RawConn
	// turn is p.signalOnce, bound once so that no turn allocates.
	turn      func(uintptr) bool
	signalled bool
	errno     syscall.Errno
}

func newPoller() (*poller, error) {
	fd, err := unix.Eventfd(0, unix.EFD_NONBLOCK|unix.EFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	p := &poller{file: os.NewFile(uintptr(fd), "eventfd")}
	p.turn = p.signalOnce
	p.conn, err = p.file.SyscallConn()
	// A deadline is refused unless Go's poller has taken the descriptor.
	if err := cmp.Or(err, p.file.SetReadDeadline(time.Time{})); err != nil {
		return nil, errors.Join(err, p.file.Close())
	}
	return p, nil
}

// poll parks the goroutine until the scheduler has next polled.
func (p *poller) poll() error {
	if err := p.conn.Read(p.turn); err != nil || p.errno == 0 {
		return err
	}
	return p.errno
}

// signalOnce is called before the wait, and again after it. Its call cannot block, so the scheduler need not know of it.
func (p *poller) signalOnce(fd uintptr) (done bool) {
	p.signalled = !p.signalled
	if p.signalled {
		one := uint64(1)
		_, _, p.errno = unix.RawSyscall(unix.SYS_WRITE, fd, uintptr(unsafe.Pointer(&one)), unsafe.Sizeof(one))
	}
	return !p.signalled || p.errno != 0
}

func (p *poller) close() { _ = p.file.Close() }

// yield lets another thread have the core, if one is waiting for it.
func yield() { _, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0) }
