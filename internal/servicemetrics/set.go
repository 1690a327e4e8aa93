package servicemetrics

import (
	"fmt"
	"slices"
)

// Set is the metrics of one run of a node. It outlasts the service's instances. The zero value is ready, and only the
// agent's goroutine may use it. Whether a declaration is refused depends only on that instance's declarations, so
// it is the same on every replica.
type Set struct {
	// Declared, if set, is told of each new metric. That replaces any earlier one of its name.
	Declared func(*Metric)
	// Faulted, if set, is told of the first bad update of each metric, and of its first ErrTooManySeries.
	Faulted func(error)
	// Counting is whether counters and histograms take the running hook's updates. Muted overrides it.
	Counting, Muted bool

	metrics map[string]*Metric
	// declared is those of the present instance.
	declared []*Metric
}

// BeginInstance keeps the counts. It forgets the gauges, which describe a state that has been replaced.
func (s *Set) BeginInstance() {
	s.declared = nil
	for _, m := range s.metrics {
		if m.Kind == Gauge {
			m.reset()
		}
	}
}

// Declare returns the same metric for the same declaration.
func (s *Set) Declare(spec Spec) (*Metric, error) {
	if i := slices.IndexFunc(s.declared, func(m *Metric) bool { return m.equal(spec) }); i >= 0 {
		return s.declared[i], nil
	}
	if err := s.check(spec); err != nil {
		return nil, fmt.Errorf("the %s %q cannot be declared: %w", spec.Kind, spec.Name, err)
	}
	m := s.metrics[spec.Name]
	if m == nil || !m.equal(spec) {
		spec.Labels, spec.Bounds = slices.Clone(spec.Labels), slices.Clone(spec.Bounds)
		m = &Metric{Spec: spec, set: s, series: map[string]*Series{}}
		if s.metrics == nil {
			s.metrics = map[string]*Metric{}
		}
		s.metrics[spec.Name] = m
		if s.Declared != nil {
			s.Declared(m)
		}
	}
	s.declared = append(s.declared, m)
	return m, nil
}

func (s *Set) check(spec Spec) error {
	if err := spec.check(); err != nil {
		return err
	}
	if len(s.declared) == MaxMetrics {
		return fmt.Errorf("a service may have %d metrics", MaxMetrics)
	}
	for _, other := range s.declared {
		if slices.ContainsFunc(other.sampleNames(), func(name string) bool { return slices.Contains(spec.sampleNames(), name) }) {
			return fmt.Errorf("it clashes with the earlier, different declaration of the %s %q", other.Kind, other.Name)
		}
	}
	return nil
}

// Metrics lists those of the present instance, in the order of their declaration.
func (s *Set) Metrics() []*Metric { return s.declared }

func (s *Set) counts() bool { return s.Counting && !s.Muted }
