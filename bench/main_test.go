package main

import (
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/bench/harness"
	"github.com/lockstep-rsm/lockstep/bench/harness/report"
	"github.com/lockstep-rsm/lockstep/bench/internal/scenario"
	"github.com/lockstep-rsm/lockstep/bench/internal/torture/faults"
	"github.com/lockstep-rsm/lockstep/bench/internal/torture/simulator"
)

func TestMain(m *testing.M) {
	harness.ServeNode(harness.Echo(0), exchange())
	faults.Serve()
	simulator.Serve()
	os.Exit(m.Run())
}

func execute(t *testing.T, args ...string) (string, error) {
	var output strings.Builder
	cmd := newCommand()
	cmd.SetArgs(args)
	cmd.SetOut(&output)
	cmd.SetErr(io.Discard)
	err := cmd.ExecuteContext(t.Context())
	return output.String(), err
}

// measure returns a command's JSON and its output, and sees that it leaves no data behind.
func measure[T any](t *testing.T, line string, more ...string) (result T, output string) {
	t.Helper()
	dir, file := t.TempDir(), filepath.Join(t.TempDir(), "result.json")
	output, err := execute(t, append(append(strings.Fields(line), "--dir", dir, "--json", file), more...)...)
	require.NoError(t, err)
	encoded, err := os.ReadFile(file)
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(encoded, &result))
	left, err := os.ReadDir(dir)
	require.NoError(t, err)
	require.Empty(t, left)
	return result, output
}

func TestFlagsChooseEveryCombination(t *testing.T) {
	t.Parallel()
	page, plot := filepath.Join(t.TempDir(), "r.html"), filepath.Join(t.TempDir(), "r.svg")
	r, output := measure[report.Report](t, "--workload echo,exchange --payload 32,64 --sessions 1,3 --rate 2000 --nodes 1 "+
		"--duration 20ms --warmup 0 --repeats 1", "--html", page, "--svg", plot)
	require.Len(t, r.Rows, 6, "the exchange has one payload size")
	for _, row := range r.Rows {
		require.EqualValues(t, 40, row.Messages)
	}
	require.Positive(t, r.Machine.Cores)
	require.Contains(t, output, "fdatasync")
	require.FileExists(t, page)
	require.FileExists(t, plot)
}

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

func TestMistakesAreNamed(t *testing.T) {
	for line, want := range map[string]string{
		"--workload ping":                "echo, publish or exchange",
		"--payload -1":                   "--payload is 0 to",
		"--rate 0":                       "--rate must be positive",
		"--nodes 0":                      "--nodes must be positive",
		"--duration 0":                   "--duration must be positive",
		"--layout threads":               `not "threads"`,
		"--sessions 100 --in-flight 10":  "fewer than one for each",
		"--config missing.yaml":          "missing.yaml",
		"--config c.yaml --nodes 3":      "none of the others can be",
		"--json missing/r.json":          "there is no directory missing",
		"--dir missing":                  "missing",
		"compare --systems etcd":         `not "etcd"`,
		"failover --kills 0":             "--kills must be positive",
		"failover --json missing/f.json": "there is no directory missing",
		"soak --samples 3":               "4 at least",
		"node":                           `"config" not set`,
		"benchmark":                      "unknown command",
	} {
		_, err := execute(t, strings.Fields(line)...)
		require.ErrorContains(t, err, want, line)
	}
}
