//go:build long

package main

import (
	"testing"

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

func TestFailover(t *testing.T) {
	t.Parallel()
	r, _ := measure[map[string]any](t, "failover --kills 2 --rate 1000")
	require.Len(t, r["gaps_ms"], 2)
	// Followers wait for an election timeout of 300 ms, so a much shorter gap is not that of the kill.
	require.Greater(t, r["p50_ms"], 150.0)
	require.GreaterOrEqual(t, r["max_ms"], r["p50_ms"])
}

func TestHandover(t *testing.T) {
	t.Parallel()
	r, output := measure[scenario.HandoverResult](t, "handover --handovers 2 --rate 1000")
	require.Len(t, r.Gaps, 2)
	require.Positive(t, r.P50)
	require.Contains(t, output, "over 2 handovers")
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
