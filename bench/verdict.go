package main

import (
	"fmt"
	"io"
	"math"
	"slices"
	"text/tabwriter"

	"github.com/dustin/go-humanize"
)

// verdict is a row of the table of targets.
type verdict struct {
	Row    string `json:"row"`
	Title  string `json:"title"`
	Target string `json:"target"`
	// Value is the median of Samples: the ratio in each round, or the gap in milliseconds at each change of leader.
	// For a worst gap it is the highest. With no samples, nothing was measured.
	Value   float64   `json:"value"`
	Samples []float64 `json:"samples"`
	// Ours and Theirs are the medians of a ratio's two sides, in Unit.
	Ours   float64 `json:"ours,omitempty"`
	Theirs float64 `json:"theirs,omitempty"`
	Unit   string  `json:"unit"`
	Met    bool    `json:"met"`
}

// judge pairs the two sides round by round, and leaves out a round in which either has no value.
func (t ratioTarget) judge(ours, theirs []values, unit string) verdict {
	v := verdict{Row: t.row, Title: t.title, Unit: unit, Target: fmt.Sprintf("at most %.2f", t.bound)}
	higherIsBetter := unit == "/s"
	if higherIsBetter {
		v.Target = fmt.Sprintf("at least %.2f", t.bound)
	}
	var above, below []float64
	for round := range min(len(ours), len(theirs)) {
		if a, b := ours[round][t.figure], theirs[round][t.figure]; a > 0 && b > 0 {
			above, below, v.Samples = append(above, a), append(below, b), append(v.Samples, a/b)
		}
	}
	if len(v.Samples) > 0 {
		v.Value, v.Ours, v.Theirs = median(v.Samples), median(above), median(below)
		v.Met = v.Value == t.bound || (v.Value > t.bound) == higherIsBetter
	}
	return v
}

// judgeGaps sums up the gaps with summary, which must come out under the limit.
func judgeGaps(row, title string, gaps []float64, summary func([]float64) float64, limit float64) verdict {
	v := verdict{Row: row, Title: title, Unit: "ms", Target: fmt.Sprintf("under %.0f ms", limit), Samples: gaps}
	if len(gaps) > 0 {
		v.Value = summary(gaps)
		v.Met = v.Value < limit
	}
	return v
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

func writeVerdicts(w io.Writer, verdicts []verdict) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "row\twhat\ttarget\tmeasured (range)\tsamples\tmedians\tresult")
	for _, v := range verdicts {
		measured, medians, result := "", "", "not measured"
		if len(v.Samples) > 0 {
			measured, result = fmt.Sprintf("%.1f ms (%.1f-%.1f)", v.Value, slices.Min(v.Samples), slices.Max(v.Samples)), "missed"
		}
		if v.Theirs > 0 {
			measured = fmt.Sprintf("%.2f (%.2f-%.2f)", v.Value, slices.Min(v.Samples), slices.Max(v.Samples))
			medians = fmt.Sprintf("%s against %s %s", humanize.Commaf(math.Round(v.Ours)), humanize.Commaf(math.Round(v.Theirs)), v.Unit)
		}
		if v.Met {
			result = "met"
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%d\t%s\t%s\n", v.Row, v.Title, v.Target, measured, len(v.Samples), medians, result)
	}
	return table.Flush()
}
