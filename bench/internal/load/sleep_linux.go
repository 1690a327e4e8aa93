package load

import (
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// sleeper waits on a timerfd. In an idle process time.Sleep takes a millisecond at least, the
// resolution of epoll's timeout. nanosleep is exact, but keeps the processor from the goroutine that
// Send has just woken; a read that goes through Go's poller hands it over.
type sleeper struct {
	fd      int
	file    *os.File
	expired [8]byte
}

func newSleeper() (*sleeper, error) {
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("create the pacing timer: %w", err)
	}
	return &sleeper{fd: fd, file: os.NewFile(uintptr(fd), "pacing timer")}, nil
}

// sleep needs a positive d: zero would disarm the timer.
func (s *sleeper) sleep(d time.Duration) error {
	if err := unix.TimerfdSettime(s.fd, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(d))}, nil); err != nil {
		return fmt.Errorf("set the pacing timer: %w", err)
	}
	_, err := s.file.Read(s.expired[:])
	return err
}

func (s *sleeper) close() { _ = s.file.Close() }
