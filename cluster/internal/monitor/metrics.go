package monitor

import (
	"net/http"
	"strconv"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/measure"
)

const metricPrefix = "lockstep_"

// collector is one node's metrics. Their labels tell it from the others on a registry. They are read at each scrape,
// so no part of a node touches Prometheus while it works.
type collector struct {
	vitals func() (measure.Vitals, bool)
	// These are in the order of their tables.
	figures, timings []*prometheus.Desc
}

// newCollector takes a function that returns false until the node has vitals.
func newCollector(cluster string, member lockstep.MemberID, vitals func() (measure.Vitals, bool)) *collector {
	labels := prometheus.Labels{"cluster": strings.ToValidUTF8(cluster, "?"), "member": strconv.FormatUint(uint64(member), 10)}
	c := &collector{vitals: vitals}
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
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError, DisableCompression: true})
}
