package main

import (
	"context"
	"errors"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/bench/harness"
	"github.com/lockstep-rsm/lockstep/bench/harness/report"
)

func TestTargetsAreMediansOfEachRoundsRatio(t *testing.T) {
	r := targetsRun{rows: []string{"peak", "p50", "spin-p99", "link"}, order: figuresOrder{InFlight: peakInFlight}}
	r.rounds, r.report = 4, new(report.Report)
	r.options = harness.Options{Dir: t.TempDir(), Duration: time.Millisecond, Progress: io.Discard}
	// 0 stands for a turn that fails. The median of the ratios is 2, and the ratio of the medians 1.
	script := map[side][]float64{thisBuild: {200, 999, 100, 900}, release: {100, 0, 200, 300}, spinning: {100, 100, 100, 100}}
	broken := errors.New("broken")
	var turns []string
	require.NoError(t, r.plan(t.Context(), func(_ context.Context, s side) (measureFigures, error) {
		require.NotEqual(t, aeron, s, "no chosen row needs it")
		return func(_ context.Context, wanted []figure) (values, error) {
			v, name := values{}, string(s)+":"
			for _, f := range wanted {
				v[f.name], name = script[s][len(r.measured[turn{s, f.group}])], name+" "+f.name
			}
			turns = append(turns, name)
			if v[wanted[0].name] == 0 || (s == release && wanted[0].name == "link") {
				return nil, broken
			}
			return v, nil
		}, nil
	}))
	require.ErrorIs(t, r.run(t.Context()), broken)
	require.Equal(t, []string{
		"this build with spin: p99", "this build: p50 p99 peak", "the release: p50 peak", "this build: link", "the release: link",
		"the release: link", "this build: link", "the release: p50 peak", "this build: p50 p99 peak", "this build with spin: p99",
	}, turns[:10])

	var table strings.Builder
	require.NoError(t, writeVerdicts(&table, append(r.judgeRatios(), judgeGaps("handover", "", []float64{12, 10, 3}, median, 10))))
	for _, want := range []string{
		`peak .* at least 1.40 +2.00 \(0.50-3.00\) +3 +200 against 200 /s +met`,
		`p50 .* at most 0.80 +2.00 \(0.50-3.00\) +3 +200 against 200 µs +missed`,
		`spin-p99 .* at most 1.00 +0.31 \(0.10-1.00\) +4 +100 against 550 µs +met`,
		`link .* at least 4.00 +0 +not measured`,
		`handover .* under 10 ms +10.0 ms \(3.0-12.0\) +3 +missed`,
	} {
		require.Regexp(t, "(?m)^"+want+"$", table.String())
	}
}

func TestAPeersPeakIsItsBestDepth(t *testing.T) {
	row := func(inFlight, rate int, perSecond, p50, p99 float64) report.Row {
		setup := usual("aeron", "processes")
		setup.InFlight, setup.Rate = inFlight, rate
		return report.Row{Setup: setup, MessagesPerSecond: perSecond, P50: p50, P99: p99}
	}
	rows := []report.Row{row(1, 0, 9_000, 1, 2), row(0, usualRate, 1e5, 3, 4), row(4_096, 0, 700, 5, 6), row(16_384, 0, 600, 7, 8)}
	require.Equal(t, values{"p50": 1, "p99": 4, "peak": 700}, valuesIn(rows, figures(peakInFlight)[:5]))
}
