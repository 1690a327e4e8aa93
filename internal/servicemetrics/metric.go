package servicemetrics

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"unicode/utf8"
)

// Other is every label's value in the series that counts for all those beyond MaxSeries.
const Other = "_other"

// separator ends each value in the key of a series. It cannot occur in UTF-8.
const separator = "\xff"

// ErrTooManySeries is a fault that depends on the service's input, where the others are mistakes in its code.
var ErrTooManySeries = errors.New("too many series")

// Metric is one declaration, with its series. Read is for any goroutine, and the other methods for the agent's.
type Metric struct {
	Spec
	set *Set

	// mu is held to change series, and to read it on any goroutine but the agent's.
	mu     sync.Mutex
	series map[string]*Series

	key                 []byte
	misused, overflowed bool
}

// Series is a metric's value for one choice of its labels' values.
type Series struct {
	// value has the bits of a float64: a counter, a gauge, or a histogram's sum.
	value atomic.Uint64
	// shown is false for a gauge until it is set.
	shown atomic.Bool
	// buckets has a count for each bound, and one for all above.
	buckets []atomic.Uint64
}

func (s *Series) load() float64 { return math.Float64frombits(s.value.Load()) }

func (s *Series) store(x float64) { s.value.Store(math.Float64bits(x)) }

// Series returns nil for the wrong number of values. It allocates only for a new series, or for a value that is not UTF-8.
func (m *Metric) Series(values []string) *Series {
	if len(values) != len(m.Labels) {
		m.misuse("has other labels than the values that it is given")
		return nil
	}
	m.key = m.key[:0]
	for _, value := range values {
		value = value[:min(len(value), maxValueBytes)]
		if !utf8.ValidString(value) {
			value = strings.ToValidUTF8(value, "?")
		}
		m.key = append(append(m.key, value...), separator...)
	}
	if s := m.series[string(m.key)]; s != nil {
		return s
	}
	if len(m.series) >= MaxSeries {
		return m.overflow()
	}
	return m.add()
}

func (m *Metric) overflow() *Series {
	if !m.overflowed {
		m.overflowed = true
		m.fault(fmt.Errorf("the %s %q has %w: it keeps the first %d, so use labels with fewer values", m.Kind, m.Name, ErrTooManySeries, MaxSeries))
	}
	m.key = m.key[:0]
	for range m.Labels {
		m.key = append(m.key, Other+separator...)
	}
	if s := m.series[string(m.key)]; s != nil {
		return s
	}
	return m.add()
}

// add makes the series that key names.
func (m *Metric) add() *Series {
	s := new(Series)
	s.shown.Store(m.Kind != Gauge)
	if m.Kind == Histogram {
		s.buckets = make([]atomic.Uint64, len(m.Bounds)+1)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.series[string(m.key)] = s
	return s
}

func (m *Metric) reset() {
	m.mu.Lock()
	defer m.mu.Unlock()
	clear(m.series)
}

// Add raises a counter.
func (m *Metric) Add(s *Series, amount float64) {
	switch {
	case s == nil:
		m.misuse(withoutLabels)
	case amount < 0 || !isFinite(amount):
		m.misuse("was given an amount that is negative or not finite")
	case m.set.counts():
		s.store(s.load() + amount)
	}
}

// Set sets a gauge.
func (m *Metric) Set(s *Series, value float64) {
	if s == nil {
		m.misuse(withoutLabels)
		return
	}
	s.store(value)
	if !s.shown.Load() {
		s.shown.Store(true)
	}
}

// Observe adds to a histogram.
func (m *Metric) Observe(s *Series, value float64) {
	switch {
	case s == nil:
		m.misuse(withoutLabels)
	case !isFinite(value):
		m.misuse("was given a value that is not finite")
	case m.set.counts():
		bucket, _ := slices.BinarySearch(m.Bounds, value)
		s.buckets[bucket].Add(1)
		s.store(s.load() + value)
	}
}

const withoutLabels = "was updated without values for its labels"

func (m *Metric) misuse(how string) {
	if !m.misused {
		m.misused = true
		m.fault(fmt.Errorf("the %s %q %s, and ignores such updates", m.Kind, m.Name, how))
	}
}

func (m *Metric) fault(err error) {
	if m.set.Faulted != nil {
		m.set.Faulted(err)
	}
}

// Sample is a series at one moment. A histogram's Value is its sum, which may lag its Count by the update under way.
type Sample struct {
	Labels []string
	Value  float64
	Count  uint64
	// Buckets has, for each bound, how many values were at or below it.
	Buckets map[float64]uint64
}

// Read is in the order of the labels' values. It leaves out the Other of a gauge, whose last value would mean nothing.
func (m *Metric) Read() (samples []Sample) {
	m.mu.Lock()
	series := maps.Clone(m.series)
	m.mu.Unlock()
	if m.Kind == Gauge && len(series) > MaxSeries {
		delete(series, strings.Repeat(Other+separator, len(m.Labels)))
	}
	for _, key := range slices.Sorted(maps.Keys(series)) {
		s := series[key]
		if !s.shown.Load() {
			continue
		}
		sample := Sample{Labels: strings.Split(key, separator)[:len(m.Labels)], Value: s.load(), Buckets: map[float64]uint64{}}
		for i := range s.buckets {
			sample.Count += s.buckets[i].Load()
			if i < len(m.Bounds) {
				sample.Buckets[m.Bounds[i]] = sample.Count
			}
		}
		samples = append(samples, sample)
	}
	return samples
}
