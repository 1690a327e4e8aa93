package testbed

import (
	"sync/atomic"
	"time"

	"github.com/lockstep-rsm/lockstep/service"
)

// stopwatch holds the wall clock, in nanoseconds, at the first and the last of the timed messages.
type stopwatch struct{ first, last atomic.Int64 }

// timed reads the clock only twice, and keeps it from the service.
type timed struct {
	service.ClusteredService
	watch       *stopwatch
	seen, total int64
}

func (t *timed) OnSessionMessage(s *service.ClientSession, msg []byte) {
	t.seen++
	if t.seen == 1 {
		t.watch.first.Store(time.Now().UnixNano())
	}
	t.ClusteredService.OnSessionMessage(s, msg)
	if t.seen == t.total {
		t.watch.last.Store(time.Now().UnixNano())
	}
}
