// Package spin keeps a thread polling, so that no input has to wait for one to be woken.
//
// Go's scheduler polls all of a process's sockets and timers whenever it runs out of goroutines, and then puts the thread
// to sleep. The loop here is a goroutine that waits, again and again, for a descriptor that is ready. So the scheduler polls
// at every turn, and never sleeps. It needs no help from the goroutines that read, and starves none of them.
package spin

import (
	"context"
	"sync"
	"time"
)

// The loop yields its core at every turn. Work that keeps the core for its whole time slice is better shared with a thread that
// sleeps, which the kernel wakes at once. So the loop rests if such work has taken most of a period.
const (
	longYield = time.Millisecond
	period    = 50 * time.Millisecond
	rest      = 500 * time.Millisecond
)

// Run polls until the context ends. It returns at once on any system but Linux, which costs only latency.
func Run(ctx context.Context) {
	p, err := newPoller()
	if err != nil {
		return
	}
	defer p.close()
	var c crowding
	for ctx.Err() == nil && p.poll() == nil {
		before := time.Now()
		yield()
		if c.isCrowded(before, time.Since(before)) {
			select {
			case <-ctx.Done():
			case <-time.After(rest):
			}
		}
	}
}

// crowding adds up the long yields of a period.
type crowding struct {
	since time.Time
	lost  time.Duration
}

func (c *crowding) isCrowded(now time.Time, yielded time.Duration) bool {
	if now.Sub(c.since) > period {
		c.since, c.lost = now, 0
	}
	if yielded >= longYield {
		c.lost += yielded
	}
	return c.lost > period/2
}

// Shared is one loop, which runs while it has any user. The zero value is ready.
type Shared struct {
	mu    sync.Mutex
	users int
	stop  func()
}

// Join adds a user, until leave is called, once.
func (s *Shared) Join() (leave func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.users++
	if s.users == 1 {
		ctx, cancel := context.WithCancel(context.Background())
		var running sync.WaitGroup
		running.Go(func() { Run(ctx) })
		s.stop = func() {
			cancel()
			running.Wait()
		}
	}
	return s.leave
}

func (s *Shared) leave() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.users--
	if s.users == 0 {
		s.stop()
	}
}
