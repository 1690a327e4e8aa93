package report

import (
	"cmp"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
)

const (
	// A percentile curve has this many points for each further nine, up to maxNines.
	pointsPerNine = 8
	maxNines      = 5
)

// WriteThroughputSVG plots p99 latency against throughput. A line joins the rows that differ only in
// their load. It shows the first payload size of the report.
func (r *Report) WriteThroughputSVG(w io.Writer) error {
	return first(r.throughputCharts()).writeSVG(w)
}

// WritePercentileSVG plots latency by percentile: of the first setup under each of its loads or, if
// several systems were measured, of each system under the first load.
func (r *Report) WritePercentileSVG(w io.Writer) error {
	return first(r.percentileCharts()).writeSVG(w)
}

func first(charts []chart) chart {
	if len(charts) == 0 {
		return chart{}
	}
	return charts[0]
}

func (r *Report) compares() bool {
	return slices.ContainsFunc(r.Rows, func(row Row) bool { return row.System != r.Rows[0].System })
}

// throughputCharts gives each payload size its own. A comparison shows the closed loops, since a line's
// style then stands for its system and layout. Otherwise a lone row is left out if any make a line.
func (r *Report) throughputCharts() (charts []chart) {
	curves := groupBy(r.Rows, func(s Setup) Setup {
		s.InFlight, s.Rate = min(s.InFlight, 1), min(s.Rate, 1)
		return s
	})
	shown := slices.DeleteFunc(slices.Clone(curves), func(rows []Row) bool {
		if r.compares() {
			return rows[0].Rate > 0
		}
		return len(rows) < 2
	})
	if len(shown) > 0 {
		curves = shown
	}
	for _, rows := range groupBy(slices.Concat(curves...), func(s Setup) Setup { return Setup{PayloadBytes: s.PayloadBytes} }) {
		charts = append(charts, r.throughputChart(rows))
	}
	return charts
}

func (r *Report) throughputChart(rows []Row) chart {
	names := namesFor(rows, func(s Setup) string {
		if s.Rate > 0 {
			return "open loop"
		}
		return "closed loop"
	})
	c := chart{title: "Latency against throughput: " + names.shared, xLabel: "messages per second", yLabel: "p99 latency"}
	for i, curve := range groupBy(rows, func(s Setup) Setup { return Setup{System: names.of(s)} }) {
		slices.SortFunc(curve, func(a, b Row) int { return cmp.Compare(a.InFlight+a.Rate, b.InFlight+b.Rate) })
		l := r.styled(line{name: names.of(curve[0].Setup), hue: i, marked: true}, curve[0].Setup)
		for _, row := range curve {
			l.points = append(l.points, plotter.XY{X: max(row.MessagesPerSecond, 1), Y: max(row.P99, 1)})
		}
		c.lines = append(c.lines, l)
	}
	return c
}

// styled gives a system one colour in every chart of a comparison.
func (r *Report) styled(l line, s Setup) line {
	if r.compares() {
		systems := groupBy(r.Rows, func(s Setup) Setup { return Setup{System: s.System} })
		l.hue = slices.IndexFunc(systems, func(rows []Row) bool { return rows[0].System == s.System })
		l.dashed = s.Layout != r.Rows[0].Layout
	}
	return l
}

func (r *Report) percentileCharts() (charts []chart) {
	groups := groupBy(r.Rows, func(s Setup) Setup {
		if r.compares() {
			s.System, s.Layout = "", ""
		} else {
			s.InFlight, s.Rate = 0, 0
		}
		return s
	})
	// Rows with nothing to stand beside share a last chart.
	var rest []Row
	for _, rows := range groups {
		if len(rows) > 1 {
			charts = append(charts, r.percentileChart(rows))
		} else {
			rest = append(rest, rows...)
		}
	}
	if len(rest) > 0 {
		charts = append(charts, r.percentileChart(rest))
	}
	return charts
}

// percentileChart puts percentile p at 1/(1-p), so that each further nine takes the same width. A curve
// ends where a trial has no more messages to tell percentiles apart.
func (r *Report) percentileChart(rows []Row) chart {
	names := namesFor(rows, Setup.load)
	c := chart{title: "Latency by percentile: " + names.shared, xLabel: "percentile", yLabel: "latency", xTicks: percentileTicks}
	for i, row := range rows {
		if len(row.trials) == 0 {
			continue
		}
		l := r.styled(line{name: names.of(row.Setup), hue: i, dashed: row.Rate > 0}, row.Setup)
		reach := min(max(float64(row.Messages)/float64(row.Repeats), 10), math.Pow10(maxNines))
		for step, x := 3.0, 2.0; x <= reach; step, x = step+1, math.Pow(10, step/pointsPerNine) {
			latency, _ := row.percentile(100 - 100/x)
			l.points = append(l.points, plotter.XY{X: x, Y: max(latency, 1)})
		}
		c.lines = append(c.lines, l)
	}
	return c
}

func percentileTicks(_, _ float64) []plot.Tick {
	ticks := []plot.Tick{{Value: 2, Label: "50%"}}
	for nines := 1; nines <= maxNines; nines++ {
		x := math.Pow10(nines)
		ticks = append(ticks, plot.Tick{Value: x, Label: strconv.FormatFloat(100-100/x, 'f', max(nines-2, 0), 64) + "%"})
	}
	return ticks
}

// groupBy keeps the order of first appearance.
func groupBy(rows []Row, key func(Setup) Setup) (groups [][]Row) {
	index := map[Setup]int{}
	for _, row := range rows {
		i, seen := index[key(row.Setup)]
		if !seen {
			i, groups = len(groups), append(groups, nil)
			index[key(row.Setup)] = i
		}
		groups[i] = append(groups[i], row)
	}
	return groups
}

// names puts what all the rows of a chart share in its title, and the rest in its legend.
type names struct {
	shared  string
	varying []func(Setup) string
}

func namesFor(rows []Row, load func(Setup) string) (n names) {
	var shared []string
	for _, part := range []func(Setup) string{
		func(s Setup) string { return s.System },
		func(s Setup) string { return s.Layout + s.ifTLS(" with TLS") },
		func(s Setup) string { return fmt.Sprintf("%s of %s B", s.Workload, grouped(float64(s.PayloadBytes))) },
		func(s Setup) string { return counted(s.Nodes, "node") },
		func(s Setup) string { return counted(s.Sessions, "session") },
		load,
	} {
		if slices.ContainsFunc(rows, func(row Row) bool { return part(row.Setup) != part(rows[0].Setup) }) {
			n.varying = append(n.varying, part)
		} else {
			shared = append(shared, part(rows[0].Setup))
		}
	}
	n.shared = strings.Join(shared, ", ")
	if len(n.varying) == 0 {
		n.varying = append(n.varying, load)
	}
	return n
}

func (n names) of(s Setup) string {
	var parts []string
	for _, part := range n.varying {
		parts = append(parts, part(s))
	}
	return strings.Join(parts, ", ")
}
