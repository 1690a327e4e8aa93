package report

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
)

type column struct {
	title string
	cell  func(Row) string
}

// table is the rows as text. Columns with nothing in them are left out.
type table struct {
	Titles []string
	Cells  [][]string
}

func (r *Report) setupColumns() []column {
	columns := []column{
		{"system", func(r Row) string { return r.System }},
		{"layout", func(r Row) string { return r.Layout }},
		{"workload", func(r Row) string { return r.Workload }},
		{"bytes", func(r Row) string { return grouped(float64(r.PayloadBytes)) }},
		{"nodes", func(r Row) string { return grouped(float64(r.Nodes)) }},
		{"sessions", func(r Row) string { return grouped(float64(r.Sessions)) }},
		{"TLS", func(r Row) string { return r.ifTLS("on") }},
		{"link delay", func(r Row) string { return r.ifDelayed("%g ms") }},
		{"load", Row.load},
	}
	if !slices.ContainsFunc(r.Rows, func(row Row) bool { return row.System != Lockstep }) {
		return columns[1:]
	}
	return columns
}

func figureColumns() []column {
	cpu := func(part func(*CPU) float64) func(Row) string {
		return func(row Row) string {
			if row.CPU == nil {
				return ""
			}
			return unlessZero(part(row.CPU))
		}
	}
	return []column{
		{"messages/s", func(r Row) string { return grouped(r.MessagesPerSecond) }},
		{"spread", Row.spread},
		{"p50 µs", func(r Row) string { return grouped(r.P50) }},
		{"p99 µs", func(r Row) string { return grouped(r.P99) }},
		{"p99.9 µs", func(r Row) string { return grouped(r.P999) }},
		{"max µs", func(r Row) string { return grouped(r.Max) }},
		{"CPU ns", cpu(func(c *CPU) float64 { return c.Total })},
		{"leader", cpu(func(c *CPU) float64 { return c.Leader })},
		{"follower", cpu(func(c *CPU) float64 { return c.Follower })},
		{"client", cpu(func(c *CPU) float64 { return c.Client })},
		{"elections", func(r Row) string { return unlessZero(float64(r.Elections)) }},
	}
}

func (r *Report) table(columns []column) table {
	t := table{Cells: make([][]string, len(r.Rows))}
	for _, c := range columns {
		if slices.ContainsFunc(r.Rows, func(row Row) bool { return c.cell(row) != "" }) {
			t.Titles = append(t.Titles, c.title)
			for i, row := range r.Rows {
				t.Cells[i] = append(t.Cells[i], c.cell(row))
			}
		}
	}
	return t
}

func unlessZero(value float64) string {
	if value == 0 {
		return ""
	}
	return grouped(value)
}

func (r Row) spread() string {
	if r.Repeats < 2 || r.MessagesPerSecond == 0 {
		return ""
	}
	return fmt.Sprintf("±%.0f%%", 50*(r.Spread.MessagesPerSecond[1]-r.Spread.MessagesPerSecond[0])/r.MessagesPerSecond)
}

const legend = "Figures are medians over the rounds; max is the worst of all. Spread is half the range of messages/s. " +
	"CPU is per message: in all, and by process."

// WriteTable writes the report as plain text.
func (r *Report) WriteTable(w io.Writer) error {
	var text strings.Builder
	fmt.Fprintf(&text, "Machine: %v\n", r.Machine)
	if r.Floor != nil {
		fmt.Fprintf(&text, "Floor:   %v\n", r.Floor)
	}
	text.WriteString("\n")
	t, aligned := r.table(append(r.setupColumns(), figureColumns()...)), tabwriter.NewWriter(&text, 0, 0, 2, ' ', tabwriter.AlignRight)
	for _, cells := range append([][]string{t.Titles}, t.Cells...) {
		fmt.Fprintln(aligned, strings.Join(cells, "\t")+"\t")
	}
	_ = aligned.Flush() // a strings.Builder does not fail
	fmt.Fprintf(&text, "\n%s\n", legend)
	if len(r.Notes) > 0 {
		fmt.Fprintf(&text, "\n%s\n", strings.Join(r.Notes, "\n"))
	}
	_, err := io.WriteString(w, text.String())
	return err
}
