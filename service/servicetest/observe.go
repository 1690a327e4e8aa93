package servicetest

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"slices"

	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/servicemetrics"
	"github.com/lockstep-rsm/lockstep/service"
)

// Line is one that the service has logged.
type Line struct {
	// Level and Message are as the service gave them.
	Level   slog.Level
	Message string
	// Attrs has the text of each attribute, under a key such as "price" or "order.price". Among them are
	// position, call and cluster_time, as on a node.
	Attrs map[string]string
}

// Lines returns all that the service has logged, at any level. As in a cluster, a line appears once: not for each
// instance, and not again in the replay of a Restart.
func (c *Cluster) Lines() []Line { return slices.Clone(c.original.observer.lines) }

// Metric returns a counter or a gauge, given a value for each of its labels. For a histogram, add _count or _sum to its
// name. A series that has had no update is 0, and a metric that is not declared fails the test. Counts carry on across a
// Restart, as their sum over a cluster's members does.
func (c *Cluster) Metric(name string, labelValues ...string) float64 {
	c.t.Helper()
	for _, m := range c.original.observer.metrics.Metrics() {
		isHistogram := m.Kind == servicemetrics.Histogram
		isCount := isHistogram && name == m.Name+"_count"
		if found := isCount || (isHistogram && name == m.Name+"_sum") || (!isHistogram && name == m.Name); !found {
			continue
		}
		if len(labelValues) != len(m.Labels) {
			c.check(fmt.Errorf("the metric %q has the labels %q, and the test gives %d values", name, m.Labels, len(labelValues)))
		}
		samples := m.Read()
		switch i := slices.IndexFunc(samples, func(s servicemetrics.Sample) bool { return slices.Equal(s.Labels, labelValues) }); {
		case i < 0:
			return 0
		case isCount:
			return float64(samples[i].Count)
		default:
			return samples[i].Value
		}
	}
	c.check(fmt.Errorf("the service has declared no metric %q; a histogram has its name with _count and with _sum", name))
	return 0
}

// observer is an instance's control.Observer.
type observer struct {
	// reports is set for the original, except in a replay.
	reports bool
	lines   []Line
	metrics servicemetrics.Set
}

func (o *observer) Duty(service.Term) control.Duty {
	return control.Duty{Counts: o.reports, Logs: o.reports}
}

func (o *observer) LoggerTaken() {}

func (o *observer) Level() slog.Level {
	if !o.reports || o.metrics.Muted {
		return control.NoLevel
	}
	return math.MinInt
}

func (o *observer) Log(_ context.Context, line control.Line) {
	kept := Line{Level: line.Record.Level, Message: line.Record.Message, Attrs: map[string]string{}}
	for attr := range line.Record.Attrs {
		kept.add("", attr)
	}
	o.lines = append(o.lines, kept)
}

func (l Line) add(prefix string, attr slog.Attr) {
	switch bytes, isBytes := attr.Value.Any().([]byte); {
	case isBytes:
		l.Attrs[prefix+attr.Key] = string(bytes)
	case attr.Value.Kind() != slog.KindGroup:
		l.Attrs[prefix+attr.Key] = attr.Value.String()
	default:
		if attr.Key != "" {
			prefix += attr.Key + "."
		}
		for _, inner := range attr.Value.Group() {
			l.add(prefix, inner)
		}
	}
}

// compareGauges is for a twin that has just started. An absent series counts as 0, so that a service need not
// remember what it once had. A gauge with too many series is left out, since the two may have kept different ones.
func compareGauges(original, twin *instance) error {
	want, got := original.observer.gauges(), twin.observer.gauges()
	for _, name := range slices.Sorted(maps.Keys(want)) {
		if len(want[name]) >= servicemetrics.MaxSeries {
			continue
		}
		all := maps.Clone(want[name])
		maps.Copy(all, got[name])
		for _, labels := range slices.Sorted(maps.Keys(all)) {
			if a, b := want[name][labels], got[name][labels]; a != b && (!math.IsNaN(a) || !math.IsNaN(b)) {
				return fmt.Errorf("the gauge %s%s would be wrong after a restart\n  %s: %v\n  %s: %v\n"+
					"Set it from the state in OnStart, once the snapshot is loaded, and whenever that state changes", name, labels, original.name, a, twin.name, b)
			}
		}
	}
	return nil
}

// gauges has the values by name, and then by the text of the labels' values.
func (o *observer) gauges() map[string]map[string]float64 {
	gauges := map[string]map[string]float64{}
	for _, m := range o.metrics.Metrics() {
		if m.Kind != servicemetrics.Gauge {
			continue
		}
		gauges[m.Name] = map[string]float64{}
		for _, s := range m.Read() {
			labels := ""
			if len(s.Labels) > 0 {
				labels = fmt.Sprintf("%q", s.Labels)
			}
			gauges[m.Name][labels] = s.Value
		}
	}
	return gauges
}
