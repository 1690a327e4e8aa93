package measure

import (
	"sync/atomic"
	"time"
)

// Writes follows the writes to one disk, so that one which never ends can be seen. Any goroutine may use it.
type Writes struct {
	begun, ended atomic.Uint64
	total        atomic.Int64
}

// Begin returns the time for End. The two are made for "defer w.End(w.Begin())".
func (w *Writes) Begin() time.Time {
	w.begun.Add(1)
	return time.Now()
}

// End follows a write, even one that has failed.
func (w *Writes) End(begun time.Time) {
	w.total.Add(int64(time.Since(begun)))
	w.ended.Add(1)
}

// WriteCounts is a reading of Writes.
type WriteCounts struct {
	Begun, Ended uint64
	// Total is the time that those which have ended took.
	Total time.Duration
}

// Read never has more writes ended than begun.
func (w *Writes) Read() WriteCounts {
	ended := w.ended.Load()
	return WriteCounts{Ended: ended, Total: time.Duration(w.total.Load()), Begun: w.begun.Load()}
}
