package testkit

import (
	"slices"
	"sync"
	"time"
)

// waiters is like a sync.Cond whose waits and wakes can be for a later time. Each goroutine waits on one timer,
// so bytes that take time to arrive cost their reader a single wake-up. Its users hold one lock.
type waiters struct {
	waiting []*waiter
	spare   *waiter
}

type waiter struct {
	timer *time.Timer
	// until is zero while the timer is stopped.
	until time.Time
	// now ends the wait at once. A timer would not, once a simulation has stopped its clock.
	now chan struct{}
}

// wait releases the lock until a wake, or until a time if that is not zero. It may return early.
func (ws *waiters) wait(mu *sync.Mutex, until time.Time) {
	w := ws.spare
	ws.spare = nil
	if w == nil {
		w = &waiter{timer: time.NewTimer(time.Hour), now: make(chan struct{}, 1)}
		w.timer.Stop()
	}
	w.until = until
	if !until.IsZero() {
		w.timer.Reset(time.Until(until))
	}
	ws.waiting = append(ws.waiting, w)
	mu.Unlock()
	select {
	case <-w.timer.C:
	case <-w.now:
	}
	mu.Lock()
	w.timer.Stop()
	ws.waiting = slices.DeleteFunc(ws.waiting, func(other *waiter) bool { return other == w })
	ws.spare = w
}

// wakeBy has every present wait end no later than a time.
func (ws *waiters) wakeBy(t time.Time) {
	if len(ws.waiting) > 0 && !t.After(time.Now()) {
		ws.wake()
		return
	}
	for _, w := range ws.waiting {
		if w.until.IsZero() || t.Before(w.until) {
			w.until = t
			w.timer.Reset(time.Until(t))
		}
	}
}

func (ws *waiters) wake() {
	for _, w := range ws.waiting {
		select {
		case w.now <- struct{}{}:
		default:
		}
	}
}

// earlier takes the zero time for never.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || (!b.IsZero() && b.Before(a)) {
		return b
	}
	return a
}
