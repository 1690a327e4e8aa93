package main

import (
	"syscall"
	"time"
)

// pause avoids time.Sleep, which an idle Go runtime on Linux rounds up to a
// millisecond; an open loop would charge that to the peer.
func pause(d time.Duration) {
	spec := syscall.NsecToTimespec(int64(d))
	_ = syscall.Nanosleep(&spec, nil) // callers look again if it ends early
}
