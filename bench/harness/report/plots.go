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
	// maxVariations is how many lines can be told apart beside a baseline, when all lie close together.
	maxVariations = 5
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
	// Rows with nothing to stand beside share the last charts.
	var rest []Row
	for _, rows := range groups {
		if len(rows) > 1 {
			charts = append(charts, r.percentileChart(rows))
		} else {
			rest = append(rest, rows...)
		}
	}
	if len(rest) == 0 {
		return charts
	}
	base := slices.IndexFunc(groups[0], func(row Row) bool { return row.load() == rest[0].load() })
	if r.compares() || len(groups[0]) == 1 || base < 0 {
		return append(charts, r.percentileChart(rest))
	}
	for rows := range slices.Chunk(rest, maxVariations) {
		charts = append(charts, variationChart(groups[0][base], rows))
	}
	return charts
}

// variationChart names each row by how it differs from the baseline, which the title describes.
func variationChart(base Row, rows []Row) chart {
	c := percentileFrame("Latency by percentile, beside the baseline: " + namesFor([]Row{base}, Setup.load).shared)
	c.addPercentiles(line{name: "baseline", hue: black, bold: true}, base)
	for i, row := range rows {
		c.addPercentiles(line{name: differences(row.Setup, base.Setup), hue: i}, row)
	}
	return c
}

func (r *Report) percentileChart(rows []Row) chart {
	names := namesFor(rows, Setup.load)
	c := percentileFrame("Latency by percentile: " + names.shared)
	for i, row := range rows {
		c.addPercentiles(r.styled(line{name: names.of(row.Setup), hue: i, dashed: row.Rate > 0}, row.Setup), row)
	}
	return c
}

func percentileFrame(title string) chart {
	return chart{title: title, xLabel: "percentile", yLabel: "latency", xTicks: percentileTicks}
}

// addPercentiles puts percentile p at 1/(1-p), so that each further nine takes the same width. A curve
// ends where a trial has no more messages to tell percentiles apart.
func (c *chart) addPercentiles(l line, row Row) {
	if len(row.trials) == 0 {
		return
	}
	reach := min(max(float64(row.Messages)/float64(row.Repeats), 10), math.Pow10(maxNines))
	for step, x := 3.0, 2.0; x <= reach; step, x = step+1, math.Pow(10, step/pointsPerNine) {
		latency, _ := row.percentile(100 - 100/x)
		l.points = append(l.points, plotter.XY{X: x, Y: max(latency, 1)})
	}
	c.lines = append(c.lines, l)
}

func percentileTicks(narrow bool) []plot.Tick {
	sign := "%"
	if narrow {
		sign = ""
	}
	ticks := []plot.Tick{{Value: 2, Label: "50" + sign}}
	for nines := 1; nines <= maxNines; nines++ {
		x := math.Pow10(nines)
		ticks = append(ticks, plot.Tick{Value: x, Label: strconv.FormatFloat(100-100/x, 'f', max(nines-2, 0), 64) + sign})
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

// setupParts each describe one side of a setup.
func setupParts(load func(Setup) string) []func(Setup) string {
	return []func(Setup) string{
		func(s Setup) string { return s.System },
		func(s Setup) string { return s.Layout },
		func(s Setup) string { return fmt.Sprintf("%s of %s B", s.Workload, grouped(float64(s.PayloadBytes))) },
		func(s Setup) string { return counted(s.Nodes, "node") },
		func(s Setup) string { return counted(s.Sessions, "session") },
		func(s Setup) string { return s.ifTLS("TLS") },
		func(s Setup) string { return s.ifDelayed("%g ms round trip") },
		load,
	}
}

// differences names a setup by what it does not share with another.
func differences(s, base Setup) string {
	var parts []string
	for _, part := range setupParts(Setup.load) {
		if part(s) != part(base) {
			parts = append(parts, part(s))
		}
	}
	if base.TLS && !s.TLS {
		parts = append(parts, "no TLS")
	}
	if base.LinkDelay > 0 && s.LinkDelay == 0 {
		parts = append(parts, "no delay")
	}
	return joinParts(parts)
}

func joinParts(parts []string) string {
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), ", ")
}

func namesFor(rows []Row, load func(Setup) string) (n names) {
	var shared []string
	for _, part := range setupParts(load) {
		if slices.ContainsFunc(rows, func(row Row) bool { return part(row.Setup) != part(rows[0].Setup) }) {
			n.varying = append(n.varying, part)
		} else {
			shared = append(shared, part(rows[0].Setup))
		}
	}
	n.shared = joinParts(shared)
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
	return cmp.Or(joinParts(parts), "plain")
}
