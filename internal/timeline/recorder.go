package timeline

import (
	"sync"
	"time"
)

// maxUndated bounds the events that wait for cluster time. Any others keep the time of the member's clock.
const maxUndated = 100

// Recorder puts what one member sees on its timeline, in cluster time, so that a wrong clock does not shuffle an
// incident. The zero value is ready, and any goroutine may use it.
type Recorder struct {
	Timeline

	mu sync.Mutex
	// ahead is how far cluster time is ahead of time.Now, once that is known. Until then, events are kept in undated.
	ahead   time.Duration
	known   bool
	undated []Event
}

// Record takes an event whose Time is by time.Now's clock. If the event has no ID, that time is its ID.
func (r *Recorder) Record(e Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if e.ID == 0 {
		e.ID = uint64(e.Time.UnixNano())
	}
	if !r.known && len(r.undated) < maxUndated {
		r.undated = append(r.undated, e)
	}
	e.Time, e.Provisional = e.Time.Add(r.ahead), !r.known
	r.Add(e)
}

// SetClusterTime says what that is now. The first call corrects what has been recorded so far.
func (r *Recorder) SetClusterTime(now time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.ahead, r.known = time.Until(now), true
	for _, e := range r.undated {
		e.Time, e.Provisional = e.Time.Add(r.ahead), false
		r.Add(e)
	}
	r.undated = nil
}
