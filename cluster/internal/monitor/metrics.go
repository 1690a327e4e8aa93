package monitor

import (
	"log/slog"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/measure"
	"github.com/lockstep-rsm/lockstep/internal/servicemetrics"
)

const metricPrefix = "lockstep_"

// collector is one node's metrics. Their labels tell it from the others on a registry. They are read at each scrape,
// so no part of a node touches Prometheus while it works.
type collector struct {
	vitals func() (measure.Vitals, bool)
	// These are in the order of their tables.
	figures, timings []*prometheus.Desc
	service          serviceCollectors
}

// newCollector takes a function that returns false until the node has vitals.
func newCollector(cluster string, member lockstep.MemberID, vitals func() (measure.Vitals, bool)) *collector {
	labels := prometheus.Labels{"cluster": strings.ToValidUTF8(cluster, "?"), "member": strconv.FormatUint(uint64(member), 10)}
	c := &collector{vitals: vitals, service: serviceCollectors{labels: labels, vitals: vitals, unregister: map[string][]func(){}}}
	for _, f := range figures {
		c.figures = append(c.figures, prometheus.NewDesc(metricPrefix+f.name, f.help, nil, labels))
	}
	for _, t := range timings {
		c.timings = append(c.timings, prometheus.NewDesc(metricPrefix+t.name, t.help, nil, labels))
	}
	return c
}

// Describe implements prometheus.Collector.
func (c *collector) Describe(to chan<- *prometheus.Desc) {
	for _, descs := range [][]*prometheus.Desc{c.figures, c.timings} {
		for _, desc := range descs {
			to <- desc
		}
	}
}

// Collect implements prometheus.Collector. Of a node that is still opening its files, it says only that it is not ready.
func (c *collector) Collect(to chan<- prometheus.Metric) {
	v, known := c.vitals()
	for i, f := range figures {
		kind := prometheus.GaugeValue
		if strings.HasSuffix(f.name, "_total") {
			kind = prometheus.CounterValue
		}
		if value := f.value(&v); value >= 0 && (known || f.name == readyName) {
			to <- prometheus.MustNewConstMetric(c.figures[i], kind, value)
		}
	}
	if !known {
		return
	}
	for i, t := range timings {
		times := t.times(&v)
		to <- prometheus.MustNewConstHistogram(c.timings[i], times.Count(), times.Sum.Seconds(), buckets(times))
	}
}

// buckets keeps every other bound, which leaves 1, 2.5 and 5 in each decade.
func buckets(times measure.Times) map[float64]uint64 {
	cumulative, count := map[float64]uint64{}, uint64(0)
	for i := range measure.Buckets - 1 {
		count += times.Counts[i]
		if i%2 == 0 {
			cumulative[measure.Bound(i).Seconds()] = count
		}
	}
	return cumulative
}

// handler serves the node's metrics, and those of the Go runtime and the process. It has a registry of its own, so
// that the node's port gives away nothing else that an embedder has registered.
func (c *collector) handler() http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(c, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	c.service.registries = append(c.service.registries, registry)
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError, DisableCompression: true})
}

// ServiceLogger is for the service's lines. They bypass the page and the mark, where they would push out the node's own events.
func (m *Monitor) ServiceLogger() *slog.Logger { return m.config.Logger.With("logger", "service") }

// ServiceMetrics returns the set for the agent, whose metrics are shown wherever the node's are. Call it after Expose.
// Trouble with a metric goes to warn, on the agent's goroutine.
func (m *Monitor) ServiceMetrics(warn func(message string, args ...any)) *servicemetrics.Set {
	set := &servicemetrics.Set{Faulted: func(err error) { warn("a metric of the service is incomplete", "error", err) }}
	if node := m.registered; node != nil {
		set.Declared = func(metric *servicemetrics.Metric) {
			if err := node.service.add(metric); err != nil {
				warn("a metric of the service clashes with another on a registry, and is left out there", "metric", metric.Name, "error", err)
			}
		}
	}
	return set
}

// serviceCollectors has a collector for each metric of the service. They are registered one by one, so that a clash with
// one of the embedder's metrics costs only that metric, and not the embedder's whole scrape.
type serviceCollectors struct {
	labels prometheus.Labels
	vitals func() (measure.Vitals, bool)
	// registries must be complete before the first add.
	registries []prometheus.Registerer
	caughtUp   atomic.Bool

	mu sync.Mutex
	// unregister has what takes each metric off its registries. It is nil once they are withdrawn.
	unregister map[string][]func()
}

// add returns the last registry's refusal.
func (s *serviceCollectors) add(metric *servicemetrics.Metric) (refusal error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.unregister == nil {
		return nil
	}
	s.remove(metric.Name)
	c := &serviceCollector{metric: metric, desc: prometheus.NewDesc(metric.Name, metric.Help, metric.Labels, s.labels), hasCaughtUp: s.hasCaughtUp}
	for _, registry := range s.registries {
		if err := registry.Register(c); err != nil {
			refusal = err
			continue
		}
		s.unregister[metric.Name] = append(s.unregister[metric.Name], func() { registry.Unregister(c) })
	}
	return refusal
}

func (s *serviceCollectors) remove(name string) {
	for _, unregister := range s.unregister[name] {
		unregister()
	}
	delete(s.unregister, name)
}

func (s *serviceCollectors) withdraw() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for name := range s.unregister {
		s.remove(name)
	}
	s.unregister = nil
}

// hasCaughtUp is false until a scrape finds the node ready. Before that its gauges pass through the values of the past.
func (s *serviceCollectors) hasCaughtUp() bool {
	if !s.caughtUp.Load() {
		if v, _ := s.vitals(); v.Ready {
			s.caughtUp.Store(true)
		}
	}
	return s.caughtUp.Load()
}

type serviceCollector struct {
	metric      *servicemetrics.Metric
	desc        *prometheus.Desc
	hasCaughtUp func() bool
}

// Describe implements prometheus.Collector.
func (c *serviceCollector) Describe(to chan<- *prometheus.Desc) { to <- c.desc }

// Collect implements prometheus.Collector.
func (c *serviceCollector) Collect(to chan<- prometheus.Metric) {
	if c.metric.Kind == servicemetrics.Gauge && !c.hasCaughtUp() {
		return
	}
	for _, s := range c.metric.Read() {
		switch c.metric.Kind {
		case servicemetrics.Counter:
			to <- prometheus.MustNewConstMetric(c.desc, prometheus.CounterValue, s.Value, s.Labels...)
		case servicemetrics.Gauge:
			to <- prometheus.MustNewConstMetric(c.desc, prometheus.GaugeValue, s.Value, s.Labels...)
		case servicemetrics.Histogram:
			to <- prometheus.MustNewConstHistogram(c.desc, s.Count, s.Value, s.Buckets, s.Labels...)
		}
	}
}
