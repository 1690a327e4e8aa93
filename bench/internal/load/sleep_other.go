//go:build !linux

package load

import "time"

// sleeper uses Go's timers, since kqueue takes its timeout in nanoseconds.
type sleeper struct{}

func newSleeper() (*sleeper, error) { return &sleeper{}, nil }

func (*sleeper) sleep(d time.Duration) error {
	time.Sleep(d)
	return nil
}

func (*sleeper) close() {}
