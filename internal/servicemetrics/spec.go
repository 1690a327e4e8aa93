// Package servicemetrics holds the counters, gauges and histograms that a service declares. The agent's goroutine is
// the only writer, so an update is a load and a store. Any goroutine may read.
package servicemetrics

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"
)

// These bound the memory that metrics take, and the size of a scrape.
const (
	MaxMetrics    = 256
	MaxSeries     = 1000 // of one metric, apart from Other
	maxLabels     = 8
	maxBounds     = 64
	maxValueBytes = 128
)

// Kind is the type of a metric.
type Kind string

// The kinds.
const (
	Counter   Kind = "counter"
	Gauge     Kind = "gauge"
	Histogram Kind = "histogram"
)

var (
	validName = regexp.MustCompile(`^[a-zA-Z][a-zA-Z0-9_]{0,127}$`)
	// These are taken on a node's /metrics. The labels include those that Prometheus adds.
	reservedPrefixes = []string{"lockstep_", "go_", "process_", "promhttp_"}
	reservedLabels   = []string{"cluster", "member", "le", "quantile", "job", "instance"}
)

const nameRule = "is not a letter followed by up to 127 letters, digits and underscores"

// Spec is a declaration.
type Spec struct {
	Kind       Kind
	Name, Help string
	Labels     []string
	// Bounds are the upper bounds of a histogram's buckets, without the infinite one.
	Bounds []float64
}

func (s Spec) equal(other Spec) bool {
	return s.Kind == other.Kind && s.Name == other.Name && s.Help == other.Help &&
		slices.Equal(s.Labels, other.Labels) && slices.Equal(s.Bounds, other.Bounds)
}

// sampleNames are all the names that the metric takes in a scrape.
func (s Spec) sampleNames() []string {
	if s.Kind == Histogram {
		return []string{s.Name, s.Name + "_count", s.Name + "_sum", s.Name + "_bucket"}
	}
	return []string{s.Name}
}

func (s Spec) check() error {
	if !validName.MatchString(s.Name) {
		return errors.New("its name " + nameRule)
	}
	for _, prefix := range reservedPrefixes {
		if strings.HasPrefix(s.Name, prefix) {
			return fmt.Errorf("names that start with %q are the node's own", prefix)
		}
	}
	if s.Help == "" || s.Help != strings.ToValidUTF8(s.Help, "") {
		return errors.New("its help is empty, or is not UTF-8")
	}
	return errors.Join(s.checkLabels(), s.checkBounds())
}

func (s Spec) checkLabels() error {
	if len(s.Labels) > maxLabels {
		return fmt.Errorf("it has %d labels, and may have %d", len(s.Labels), maxLabels)
	}
	for i, label := range s.Labels {
		switch {
		case !validName.MatchString(label):
			return fmt.Errorf("the label %q %s", label, nameRule)
		case slices.Contains(reservedLabels, label):
			return fmt.Errorf("the label %q is set by the node or by Prometheus", label)
		case slices.Contains(s.Labels[:i], label):
			return fmt.Errorf("it has the label %q twice", label)
		}
	}
	return nil
}

func (s Spec) checkBounds() error {
	if s.Kind == Histogram && (len(s.Bounds) == 0 || len(s.Bounds) > maxBounds) {
		return fmt.Errorf("it has %d bounds, and needs 1 to %d", len(s.Bounds), maxBounds)
	}
	for i, bound := range s.Bounds {
		if !isFinite(bound) || (i > 0 && bound <= s.Bounds[i-1]) {
			return fmt.Errorf("its bounds %v are not finite and rising", s.Bounds)
		}
	}
	return nil
}

func isFinite(x float64) bool { return math.Abs(x) <= math.MaxFloat64 }
