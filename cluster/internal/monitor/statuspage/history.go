package statuspage

import (
	"math"
	"slices"
	"sync"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/measure"
)

const (
	// Interval is how often Record should be called.
	Interval = time.Second
	// longestWindow is the past that the charts show once a node has run that long.
	longestWindow = 10 * time.Minute
)

// sample describes the interval that ends at a time. Times are in seconds. What is not known is NaN.
type sample struct {
	at                  time.Time
	rate, lag, sessions float64
	commit, fsync, hook spread
}

// spread is NaN if nothing was timed.
type spread struct{ median, p99 float64 }

func spreadOf(times measure.Times) spread {
	median, timed := times.Quantile(0.5)
	if !timed {
		return spread{math.NaN(), math.NaN()}
	}
	p99, _ := times.Quantile(0.99)
	return spread{median.Seconds(), p99.Seconds()}
}

// History is a node's recent past. The zero value is ready, and any goroutine may use it.
type History struct {
	mu       sync.Mutex
	last     measure.Vitals
	lastAt   time.Time
	samples  []sample
	wasReady bool
}

// Record adds what has happened since the call before.
func (h *History) Record(v measure.Vitals, now time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.lastAt.IsZero() && now.After(h.lastAt) {
		s := sample{
			at: now, rate: float64(v.Messages-h.last.Messages) / now.Sub(h.lastAt).Seconds(), lag: v.Lag.Seconds(), sessions: float64(v.Sessions),
			commit: spreadOf(v.Commits.After(h.last.Commits)), fsync: spreadOf(v.Fsyncs.After(h.last.Fsyncs)), hook: spreadOf(v.Hooks.After(h.last.Hooks)),
		}
		// A node that catches up goes through the past at its own full speed. That is no traffic, and would dwarf what is.
		if v.AppliedPosition != h.last.AppliedPosition && (isBehind(v) || isBehind(h.last)) {
			s.rate, s.sessions, s.hook = math.NaN(), math.NaN(), spreadOf(measure.Times{})
		}
		// Until it is first ready, its lag is only the time since its start.
		h.wasReady = h.wasReady || v.Ready
		if !h.wasReady {
			s.lag = math.NaN()
		}
		h.samples = append(h.samples, s)
		for now.Sub(h.samples[0].at) > longestWindow {
			h.samples = h.samples[1:]
		}
	}
	h.last, h.lastAt = v, now
}

func isBehind(v measure.Vitals) bool { return !v.Ready || v.Lag > Interval }

func (h *History) read() []sample {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.samples)
}
