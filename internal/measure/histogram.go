// Package measure is what a node counts and times, and the form in which it hands that to those who watch.
// Recording takes no lock and allocates nothing. The package knows nothing of Prometheus.
package measure

import (
	"slices"
	"sync/atomic"
	"time"
)

// There are six bounds in each decade from 10 µs, and then 100 s.
const (
	decades = 7
	// Buckets is one more than there are bounds.
	Buckets = decades*6 + 2
)

var bounds = func() (all []time.Duration) {
	unit := time.Microsecond
	for range decades {
		all = append(all, 10*unit, 15*unit, 25*unit, 35*unit, 50*unit, 70*unit)
		unit *= 10
	}
	return append(all, 10*unit)
}()

// Bound is the longest time in a bucket. The last bucket has none.
func Bound(bucket int) time.Duration { return bounds[bucket] }

// Histogram counts times. The zero value is empty, and any goroutine may use it.
type Histogram struct {
	counts [Buckets]atomic.Uint64
	sum    atomic.Int64
}

// Add does nothing to a nil histogram.
func (h *Histogram) Add(d time.Duration) {
	if h != nil {
		bucket, _ := slices.BinarySearch(bounds, d)
		h.counts[bucket].Add(1)
		h.sum.Add(int64(d))
	}
}

// Since adds the time since a start, and is made for defer.
func (h *Histogram) Since(start time.Time) { h.Add(time.Since(start)) }

// Read returns all that has been added.
func (h *Histogram) Read() (t Times) {
	for i := range h.counts {
		t.Counts[i] = h.counts[i].Load()
	}
	t.Sum = time.Duration(h.sum.Load())
	return t
}

// Times is a histogram at one moment.
type Times struct {
	Counts [Buckets]uint64
	Sum    time.Duration
}

// Count is how many times there are.
func (t Times) Count() (n uint64) {
	for _, count := range t.Counts {
		n += count
	}
	return n
}

// After returns what has been added since an earlier reading.
func (t Times) After(earlier Times) Times {
	for i := range t.Counts {
		t.Counts[i] -= earlier.Counts[i]
	}
	t.Sum -= earlier.Sum
	return t
}

// Quantile takes times to be spread evenly within their bucket, as Prometheus does. It is false if there are none.
func (t Times) Quantile(q float64) (time.Duration, bool) {
	rank, lower := q*float64(t.Count()), time.Duration(0)
	for i, upper := range bounds {
		count := float64(t.Counts[i])
		if count > 0 && rank <= count {
			return lower + time.Duration(float64(upper-lower)*rank/count), true
		}
		rank, lower = rank-count, upper
	}
	return lower, t.Counts[Buckets-1] > 0
}
