package testkit

import (
	"fmt"
	"runtime/debug"
	"runtime/pprof"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

const (
	// progressInterval is simulated time, and watchInterval real.
	progressInterval = 100 * time.Millisecond
	watchInterval    = 100 * time.Millisecond
	// stalledLooks is how often in a row the watchdog may find that simulated time has not moved. It counts its own
	// looks, so time for which the whole process is starved or stopped is not held against a run.
	stalledLooks = 600
)

// RunSimulated runs a test in parallel with others, and in simulated time. It fails if any goroutine is left at the end.
func RunSimulated(t *testing.T, test func(*testing.T)) {
	t.Helper()
	t.Parallel()
	if _, leaked := Simulate(t, time.Hour, test); leaked != "" {
		t.Errorf("goroutines were left behind:\n%s", leaked)
	}
}

// Simulate calls run under testing/synctest, and returns the simulated time that it took. If it has left
// goroutines behind, leaked has the stacks of all.
//
// Simulated time stands still while any goroutine spins, or waits for a mutex whose holder waits for time to pass. In
// that case, and if run takes longer than limit, the process panics with every goroutine's stack.
func Simulate(t *testing.T, limit time.Duration, run func(*testing.T)) (elapsed time.Duration, leaked string) {
	var progress atomic.Int64
	ended := make(chan struct{})
	defer close(ended)
	go watch(&progress, limit, ended)
	defer func() {
		// This is how synctest reports them. A panic within the bubble is on another goroutine.
		if recover() != nil {
			var stacks strings.Builder
			_ = pprof.Lookup("goroutine").WriteTo(&stacks, 2) // a Builder takes everything
			leaked = stacks.String()
		}
	}()
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		go func() {
			for ticks := time.Tick(progressInterval); t.Context().Err() == nil; {
				select {
				case now := <-ticks:
					progress.Store(int64(now.Sub(start)))
				case <-t.Context().Done():
				}
			}
		}()
		run(t)
		elapsed = time.Since(start)
	})
	return elapsed, ""
}

func watch(progress *atomic.Int64, limit time.Duration, ended <-chan struct{}) {
	var last time.Duration
	for looks := 0; looks < stalledLooks && last < limit; looks++ {
		select {
		case <-ended:
			return
		case <-time.After(watchInterval):
		}
		if now := time.Duration(progress.Load()); now != last {
			last, looks = now, 0
		}
	}
	debug.SetTraceback("all")
	panic(fmt.Sprintf("the run hangs, after %v of simulated time", last))
}
