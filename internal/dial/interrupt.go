package dial

import (
	"context"
	"sync"
	"time"
)

// Interrupt can end an attempt at a node that has yet to say anything. Such a node has not taken the request, or would
// have asked whether it is still wanted, so the request may go elsewhere. The zero value never interrupts.
type Interrupt struct {
	// After is how long the attempt is left alone.
	After time.Duration
	// Await returns the error with which the attempt is to fail, or nil once its context has ended.
	Await func(context.Context) error
}

// watch returns a context that an interruption ends. After disarm there is none any more, and it returns any that
// there has been. The caller calls end when the attempt is over, which also disarms.
func (i Interrupt) watch(ctx context.Context) (_ context.Context, disarm func() error, end func()) {
	if i.Await == nil {
		return ctx, func() error { return nil }, func() {}
	}
	attempt, cancel := context.WithCancel(ctx)
	armed, stop := context.WithCancel(ctx)
	var (
		awaiting sync.WaitGroup
		reason   error
	)
	awaiting.Go(func() {
		if !Pause(armed, i.After) {
			return
		}
		reason = i.Await(armed)
		if reason != nil {
			cancel()
		}
	})
	disarm = func() error {
		stop()
		awaiting.Wait()
		return reason
	}
	return attempt, disarm, func() {
		_ = disarm()
		cancel()
	}
}
