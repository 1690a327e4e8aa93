package core

import (
	"slices"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/measure"
)

const (
	// A log's writes are judged by their mean in each of the last writePeriods that had any.
	writePeriod  = time.Second
	writePeriods = 3
	// One log is clearly slower than another if its writes take slowWrite at least, and slowFactor times as long.
	slowWrite  = 10 * time.Millisecond
	slowFactor = 4
)

// Disks has a reading for each of a member's directories, which may be on disks of their own.
type Disks struct{ Log, Streams, Images measure.WriteCounts }

// WriteTimes has the lowest and the highest of a log's recent means.
type WriteTimes struct {
	Best, Worst time.Duration
	// Known is false, and Best is 0, until there have been enough periods.
	Known bool
}

// IsClearlySlowerThan holds one log's best against the other's worst. So it never holds both ways, nor for a passing stall.
func (t WriteTimes) IsClearlySlowerThan(other WriteTimes) bool {
	return other.Known && t.Best >= max(slowWrite, slowFactor*other.Worst)
}

// writeTimer keeps the means. An idle log keeps those that it had.
type writeTimer struct {
	means   [writePeriods]time.Duration
	periods int
	start   measure.WriteCounts
	elapsed time.Duration
}

func (w *writeTimer) sweep(now measure.WriteCounts) {
	w.elapsed += SweepInterval
	if writes := now.Ended - w.start.Ended; writes > 0 && w.elapsed >= writePeriod {
		w.means[w.periods%writePeriods] = (now.Total - w.start.Total) / time.Duration(writes)
		w.periods, w.start, w.elapsed = w.periods+1, now, 0
	}
}

func (w *writeTimer) times() WriteTimes {
	return WriteTimes{Best: slices.Min(w.means[:]), Worst: slices.Max(w.means[:]), Known: w.periods >= writePeriods}
}
