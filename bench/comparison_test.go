package main

import (
	"context"
	"errors"
	"io"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/bench/harness"
	"github.com/lockstep-rsm/lockstep/bench/harness/report"
)

func TestSystemsTakeTurnsAndOneFailureStopsNoOther(t *testing.T) {
	var turns string
	broken := errors.New("broken")
	system := func(name string, err error) contender {
		return contender{name, func(context.Context) error { turns += name; return err }}
	}
	c := comparison{
		rounds: 2, report: new(report.Report), contenders: []contender{system("a", broken), system("b", nil)},
		options: harness.Options{Dir: t.TempDir(), Duration: time.Millisecond, Progress: io.Discard},
	}
	require.ErrorIs(t, c.run(t.Context()), broken)
	require.Equal(t, "abba", turns)

	turns, c.deadline = "", time.Now()
	require.ErrorIs(t, c.run(t.Context()), broken)
	require.Equal(t, "ab", turns)
	require.Contains(t, c.report.Notes, "Only 1 of 2 rounds fitted in the time.")
}

func TestRatiosUseThePeersBetterLayoutForPeakAndTheSameForLatency(t *testing.T) {
	row := func(system, layout string, inFlight, rate int, perSecond, p50, p99 float64) report.Row {
		setup := usual(system, layout)
		setup.InFlight, setup.Rate = inFlight, rate
		return report.Row{Setup: setup, MessagesPerSecond: perSecond, P50: p50, P99: p99}
	}
	small := row("aeron", "single", 4_096, 0, 9_000, 0, 0)
	small.PayloadBytes = 32
	require.Equal(t, ratios{
		"Peak, lockstep in processes against aeron in its better layout: 4.00 times (2,000 against 500 messages/s)",
		"p50 with one in flight, lockstep against aeron, processes: 0.50 times (10 against 20 µs)",
		"p99 at 100,000/s, lockstep against aeron, processes: 1.50 times (90 against 60 µs)",
	}, peerRatios([]report.Row{
		row("lockstep", "processes", 1, 0, 5, 10, 11), row("lockstep", "processes", 16_384, 0, 2_000, 0, 0), row("lockstep", "processes", 0, usualRate, 1e5, 80, 90),
		row("aeron", "processes", 1, 0, 5, 20, 21), row("aeron", "processes", 16_384, 0, 300, 0, 0), row("aeron", "processes", 0, usualRate, 1e5, 50, 60),
		row("aeron", "single", 1, 0, 5, 5, 6), row("aeron", "single", 4_096, 0, 500, 0, 0), row("aeron", "single", 16_384, 0, 400, 0, 0), small,
	}))
}
