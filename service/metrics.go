package service

import (
	"fmt"

	"github.com/lockstep-rsm/lockstep/internal/servicemetrics"
)

// Counter counts what the service does. Each hook's updates count on one node only, and never in a replay, so the
// sum over the members is the cluster's count. It cannot be read or compared. The zero value ignores updates.
type Counter struct{ handle metricHandle }

// Gauge shows a part of the service's state, on every replica. Set it in OnStart too, once the snapshot is loaded: until
// an instance sets it, it is absent. It cannot be read or compared. The zero value ignores updates.
type Gauge struct{ handle metricHandle }

// Histogram counts values in buckets, where and when a [Counter] would count. It cannot be read or compared. The zero
// value ignores updates.
type Histogram struct{ handle metricHandle }

type metricHandle struct {
	// Two handles may be equal on one node and not on another, so the compiler must refuse to compare them.
	_      [0]func()
	metric *servicemetrics.Metric
	// series is nil until the labels have values.
	series *servicemetrics.Series
}

func (h metricHandle) with(values []string) metricHandle {
	if h.metric != nil {
		h.series = h.metric.Series(values)
	}
	return h
}

// With returns the series with these values, one for each label. Keep the result to save looking it up again.
// Beyond a metric's first 1,000 series, all count in one whose values are "_other".
func (c Counter) With(values ...string) Counter { return Counter{c.handle.with(values)} }

// Inc adds 1.
func (c Counter) Inc() { c.Add(1) }

// Add ignores an amount that is negative or not finite, and the node warns of it.
func (c Counter) Add(amount float64) {
	if h := c.handle; h.metric != nil {
		h.metric.Add(h.series, amount)
	}
}

// With is like [Counter.With]. The series beyond the first 1,000 are not shown.
func (g Gauge) With(values ...string) Gauge { return Gauge{g.handle.with(values)} }

// Set replaces the value.
func (g Gauge) Set(value float64) {
	if h := g.handle; h.metric != nil {
		h.metric.Set(h.series, value)
	}
}

// With is like [Counter.With].
func (h Histogram) With(values ...string) Histogram { return Histogram{h.handle.with(values)} }

// Observe ignores a value that is not finite, and the node warns of it.
func (h Histogram) Observe(value float64) {
	if h := h.handle; h.metric != nil {
		h.metric.Observe(h.series, value)
	}
}

func (r *replica) Counter(name, help string, labels ...string) Counter {
	return Counter{r.declare(servicemetrics.Spec{Kind: servicemetrics.Counter, Name: name, Help: help, Labels: labels})}
}

func (r *replica) Gauge(name, help string, labels ...string) Gauge {
	return Gauge{r.declare(servicemetrics.Spec{Kind: servicemetrics.Gauge, Name: name, Help: help, Labels: labels})}
}

func (r *replica) Histogram(name, help string, bounds []float64, labels ...string) Histogram {
	return Histogram{r.declare(servicemetrics.Spec{Kind: servicemetrics.Histogram, Name: name, Help: help, Labels: labels, Bounds: bounds})}
}

// declare is for OnStart alone. A mistake then stops a build at its first start, and not every replica in mid-trade.
func (r *replica) declare(spec servicemetrics.Spec) metricHandle {
	if !r.observation.starting {
		panic(fmt.Sprintf("the %s %q was declared outside OnStart; declare it there, and keep it in a field", spec.Kind, spec.Name))
	}
	metric, err := r.observation.metrics.Declare(spec)
	if err != nil {
		panic(err)
	}
	if len(spec.Labels) > 0 {
		return metricHandle{metric: metric}
	}
	return metricHandle{metric: metric}.with(nil)
}
