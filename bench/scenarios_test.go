//go:build long

package main

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/bench/harness/report"
	"github.com/lockstep-rsm/lockstep/bench/internal/scenario"
)

func TestTLSHasARowOfItsOwn(t *testing.T) {
	t.Parallel()
	r, output := measure[report.Report](t, "--tls=false,true --layout single --nodes 2 --in-flight 4 --duration 20ms --warmup 0 --repeats 1")
	require.Len(t, r.Rows, 2)
	require.Equal(t, []bool{false, true}, []bool{r.Rows[0].TLS, r.Rows[1].TLS})
	require.Regexp(t, `(?s)TLS +load.* on +4 in flight`, output)
}

func TestCompareWritesAListOfRows(t *testing.T) {
	t.Parallel()
	rows, _ := measure[[]report.Row](t, "compare --quick --systems lockstep --repeats 1 --duration 20ms --warmup 0 --burn-in 0")
	var want, got []report.Setup
	for _, layout := range []string{"processes", "single"} {
		for _, load := range [][2]int{{1, 0}, {0, 100_000}, {16_384, 0}} {
			setup := usual("lockstep", layout)
			setup.InFlight, setup.Rate = load[0], load[1]
			want = append(want, setup)
		}
	}
	for _, row := range rows {
		got = append(got, row.Setup)
	}
	require.Equal(t, want, got)
}

// The release is built with this checkout's benchmark, which therefore must use nothing that the release lacks.
func TestTheReleaseCanBeMeasured(t *testing.T) {
	program, err := buildRelease(t.Context(), t.TempDir())
	require.NoError(t, err)
	r := targetsRun{order: figuresOrder{InFlight: 16, Duration: 20 * time.Millisecond, Dir: t.TempDir()}}
	r.options.Progress = t.Output()
	v, err := r.measureWith(program, false)(t.Context(), figures(16)[:1])
	require.NoError(t, err)
	require.Positive(t, v["p50"])
}

func TestCompareNamesLockstepsVariants(t *testing.T) {
	t.Parallel()
	rows, _ := measure[[]report.Row](t, "compare --quick --systems lockstep-spin,lockstep-unconfirmed --repeats 1 --duration 20ms --warmup 0 --burn-in 0")
	require.Len(t, rows, 6)
	require.Equal(t, []string{"lockstep-spin", "lockstep-unconfirmed"}, []string{rows[0].System, rows[3].System})
}

func TestFailover(t *testing.T) {
	t.Parallel()
	r, _ := measure[map[string]any](t, "failover --kills 2 --rate 1000")
	require.Len(t, r["gaps_ms"], 2)
	require.Positive(t, r["p50_ms"])
	require.GreaterOrEqual(t, r["max_ms"], r["p50_ms"])
	var faults []any
	for i, row := range r["faults"].([]any) {
		gaps := row.(map[string]any)
		faults = append(faults, gaps["fault"])
		require.Len(t, gaps["gaps_ms"], 2)
		if i == 0 {
			require.Equal(t, r["gaps_ms"], gaps["gaps_ms"])
		} else {
			require.Greater(t, gaps["p50_ms"], 100.0, "no member can tell at once that a %s leader has failed", gaps["fault"])
		}
	}
	require.Equal(t, []any{"killed", "frozen", "hung-disk", "cut-off"}, faults)
}

func TestHandover(t *testing.T) {
	t.Parallel()
	r, output := measure[scenario.HandoverResult](t, "handover --handovers 2 --rate 1000")
	require.Len(t, r.Gaps, 2)
	require.Positive(t, r.P50)
	require.Contains(t, output, "over 2 handovers")
}

func TestFairness(t *testing.T) {
	t.Parallel()
	r, output := measure[scenario.FairnessResult](t, "fairness --floods none,small --duration 500ms --warmup 0")
	require.Len(t, r.Rows, 2)
	require.Positive(t, r.Rows[0].P50)
	require.Zero(t, r.Rows[0].FloodPerSecond)
	require.Positive(t, r.Rows[1].P50)
	require.Positive(t, r.Rows[1].FloodPerSecond)
	require.Contains(t, output, "Beside 1 flooding with 64 B")
}

func TestSnapshot(t *testing.T) {
	t.Parallel()
	r, output := measure[scenario.SnapshotResult](t, "snapshot --state-mb 4 --rate 10000 --before 100ms --after 50ms")
	require.Len(t, r.ImageAt, 3)
	require.Positive(t, r.MaxGap)
	require.Contains(t, output, "snapshot of 4 MB")
}

func TestReplay(t *testing.T) {
	t.Parallel()
	r, _ := measure[scenario.ReplayResult](t, "replay --log-mb 1 --repeats 1 --in-flight 1000 --warmup 0 --duration 1ms")
	require.Positive(t, r.LivePeak, "however short the window, or slow the machine")
	require.Greater(t, r.Messages, int64(1e6/64))
	require.Len(t, r.CaughtUp, 1)
	require.Greater(t, r.CaughtUp[0], r.FirstMessage[0])
	require.Positive(t, r.FirstMessage[0])
}

func TestSoak(t *testing.T) {
	t.Parallel()
	r, _ := measure[scenario.SoakResult](t, "soak --duration 200ms --samples 4 --in-flight 100")
	require.Len(t, r.Samples, 4)
	for _, node := range r.Nodes {
		require.NotContains(t, node.Memory, 0.0)
	}
}

func TestSessions(t *testing.T) {
	t.Parallel()
	r, output := measure[scenario.SessionsResult](t, "sessions --sessions 50 --idle 10ms --workload exchange")
	require.Len(t, r.Nodes, 3)
	require.Contains(t, output, "(leader)")
}
