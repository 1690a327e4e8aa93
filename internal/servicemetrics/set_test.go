package servicemetrics

import (
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func declare(t *testing.T, set *Set, spec Spec) *Metric {
	t.Helper()
	m, err := set.Declare(spec)
	require.NoError(t, err)
	return m
}

func TestBadDeclarationsAreRefused(t *testing.T) {
	var set Set
	declare(t, &set, Spec{Kind: Histogram, Name: "size", Help: "h", Bounds: []float64{1}})
	counter := func(name string, labels ...string) Spec {
		return Spec{Kind: Counter, Name: name, Help: "h", Labels: labels}
	}
	histogram := func(bounds ...float64) Spec { return Spec{Kind: Histogram, Name: "h", Help: "h", Bounds: bounds} }
	for _, c := range []struct {
		Spec
		want string
	}{
		{counter(""), "its name is not"},
		{counter("a-b"), "its name is not"},
		{counter("a\n"), "its name is not"},
		{counter("lockstep_ready"), "the node's own"},
		{counter("go_threads"), "the node's own"},
		{counter("size"), "clashes"},
		{counter("size_count"), "clashes"},
		{counter("a", "member"), "set by the node"},
		{counter("a", "__name__"), `the label "__name__" is not`},
		{counter("a", "b", "b"), "twice"},
		{counter("a", strings.Split("abcdefghi", "")...), "9 labels"},
		{Spec{Kind: Gauge, Name: "a"}, "its help"},
		{Spec{Kind: Gauge, Name: "a", Help: "\xff"}, "its help"},
		{histogram(), "0 bounds"},
		{histogram(1, 1), "rising"},
		{histogram(math.NaN()), "finite"},
		{histogram(1, math.Inf(1)), "finite"},
	} {
		_, err := set.Declare(c.Spec)
		require.ErrorContains(t, err, c.want, c.Spec)
	}
	for i := range MaxMetrics - 1 {
		declare(t, &set, counter(fmt.Sprint("a", i)))
	}
	_, err := set.Declare(counter("more"))
	require.ErrorContains(t, err, "may have 256 metrics")
}

func TestANewInstanceKeepsCountsAndForgetsGauges(t *testing.T) {
	declared := 0
	set := Set{Counting: true, Declared: func(*Metric) { declared++ }}
	counts, level := Spec{Kind: Counter, Name: "c", Help: "h"}, Spec{Kind: Gauge, Name: "g", Help: "h"}
	c, g := declare(t, &set, counts), declare(t, &set, level)
	require.Same(t, c, declare(t, &set, counts))
	c.Add(c.Series(nil), 2)
	g.Set(g.Series(nil), 3)

	set.BeginInstance()
	require.InDelta(t, 2, declare(t, &set, counts).Read()[0].Value, 0)
	require.NotNil(t, declare(t, &set, level).Series(nil))
	require.Empty(t, g.Read())
	require.Equal(t, 2, declared)

	set.BeginInstance()
	counts.Help = "another"
	require.NotSame(t, c, declare(t, &set, counts), "what an earlier instance declared is no reason to refuse")
}

func TestSeriesAreBoundedAndTheirValuesAreText(t *testing.T) {
	var faults []error
	set := Set{Faulted: func(err error) { faults = append(faults, err) }}
	g := declare(t, &set, Spec{Kind: Gauge, Name: "g", Help: "h", Labels: []string{"a", "b"}})
	g.Set(g.Series([]string{"x\xffy", "a" + strings.Repeat("é", 100)}), 1)
	require.Equal(t, []string{"x?y", "a" + strings.Repeat("é", 63) + "?"}, g.Read()[0].Labels)
	for i := range 2 * MaxSeries {
		g.Set(g.Series([]string{"", fmt.Sprint(i)}), 1)
	}
	require.Len(t, g.Read(), MaxSeries)
	require.Len(t, faults, 1)
	require.ErrorIs(t, faults[0], ErrTooManySeries)
}

func TestABucketIncludesItsBound(t *testing.T) {
	h := declare(t, &Set{Counting: true}, Spec{Kind: Histogram, Name: "h", Help: "h", Bounds: []float64{1, 10}})
	for _, value := range []float64{-1, 1, 2, 10, 11} {
		h.Observe(h.Series(nil), value)
	}
	require.Equal(t, []Sample{{Labels: []string{}, Value: 23, Count: 5, Buckets: map[float64]uint64{1: 2, 10: 4}}}, h.Read())
}
