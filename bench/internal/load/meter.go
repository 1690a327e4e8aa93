package load

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"
)

const (
	maxLatency         = time.Hour
	significantFigures = 3
)

// meter holds the clock and the counts that all sessions share. Times are since origin.
type meter struct {
	origin time.Time
	from   time.Duration
	until  atomic.Int64

	mu                 sync.Mutex
	latency            *hdrhistogram.Histogram
	answered, measured int64
	lastAnswer         time.Duration
	longestGap         time.Duration
}

func newMeter(plan Plan) *meter {
	m := &meter{from: plan.Warmup, latency: hdrhistogram.New(1, int64(maxLatency), significantFigures), origin: time.Now()}
	m.until.Store(int64(plan.Warmup + plan.Duration))
	return m
}

// Now is the time since the run began.
func (m *meter) Now() time.Duration { return time.Since(m.origin) }

func (m *meter) end() time.Duration { return time.Duration(m.until.Load()) }

// Stop ends the sending now. The messages in flight are still awaited.
func (m *meter) Stop() { m.until.Store(int64(min(m.Now(), m.end()))) }

// count and record need mu.
func (m *meter) count(now time.Duration, messages uint64) {
	if messages == 0 {
		return
	}
	if m.answered > 0 {
		m.longestGap = max(m.longestGap, now-m.lastAnswer)
	}
	m.lastAnswer = max(m.lastAnswer, now)
	m.answered += int64(messages)
	if now >= m.from && now < m.end() {
		m.measured += int64(messages)
	}
}

func (m *meter) record(latency time.Duration, messages uint64) {
	_ = m.latency.RecordValues(int64(min(max(latency, 0), maxLatency)), int64(messages)) // it is in range
}

// Answered counts the messages answered so far.
func (m *meter) Answered() int64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.answered
}

// TakeLongestGap returns the longest time between two answers that has ended since the last call.
func (m *meter) TakeLongestGap() time.Duration {
	m.mu.Lock()
	defer m.mu.Unlock()
	gap := m.longestGap
	m.longestGap = 0
	return gap
}

func (m *meter) silence() time.Duration {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.Now() - m.lastAnswer
}
