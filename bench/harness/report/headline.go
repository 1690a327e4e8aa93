package report

import (
	"fmt"
	"slices"
)

// headlineRate is the open loop that a headline prefers.
const headlineRate = 100_000

// headline is one figure of the report's first system, with those of the others beside it.
type headline struct {
	Title, Value string
	Others       []namedValue
}

type namedValue struct{ Name, Value string }

// headlines are of the rows that differ from the first only in system and load.
func (r *Report) headlines() (subject string, headlines []headline) {
	if len(r.Rows) == 0 {
		return "", nil
	}
	like := groupBy(r.Rows, func(s Setup) Setup {
		s.System, s.InFlight, s.Rate = "", 0, 0
		return s
	})[0]
	systems := groupBy(like, func(s Setup) Setup { return Setup{System: s.System} })
	// add takes each system's highest value. A row to which the figure does not apply gives 0.
	add := func(title string, value func(Row) float64, format func(float64) string) {
		h := headline{Title: title}
		for i, rows := range systems {
			var highest float64
			for _, row := range rows {
				highest = max(highest, value(row))
			}
			switch {
			case highest == 0:
			case i == 0:
				h.Value = format(highest)
			default:
				h.Others = append(h.Others, namedValue{rows[0].System, format(highest)})
			}
		}
		if h.Value != "" {
			headlines = append(headlines, h)
		}
	}
	rate := headlineRate
	if !slices.ContainsFunc(like, func(row Row) bool { return row.Rate == rate }) {
		rate = slices.MaxFunc(like, func(a, b Row) int { return a.Rate - b.Rate }).Rate
	}
	latency := func(microseconds float64) string { return scaled(microseconds, " µs", " ms", " s") }
	add("Peak, messages a second", func(row Row) float64 { return only(row.InFlight > 1, row.MessagesPerSecond) }, grouped)
	add("Median latency, one in flight", func(row Row) float64 { return only(row.InFlight == 1, row.P50) }, latency)
	add(fmt.Sprintf("p99 latency at %s a second", grouped(float64(rate))), func(row Row) float64 { return only(rate > 0 && row.Rate == rate, row.P99) }, latency)
	return namesFor(like[:1], func(Setup) string { return "" }).shared, headlines
}

func only(applies bool, value float64) float64 {
	if applies {
		return value
	}
	return 0
}
