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
)

func TestMain(m *testing.M) {
	harness.ServeNode(harness.Echo(0), exchange())
	scenario.ServeFlood()
	serveTorture()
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

func TestLinkDelayIsPartOfEveryLatency(t *testing.T) {
	t.Parallel()
	r, output := measure[report.Report](t, "--link-delay 30ms --in-flight 1 --duration 100ms --warmup 0 --repeats 1")
	require.Len(t, r.Rows, 1)
	require.InDelta(t, 30, r.Rows[0].LinkDelay, 0)
	require.GreaterOrEqual(t, r.Rows[0].P50, 30_000.0)
	require.Contains(t, output, "30 ms")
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
		"failover --faults meteor":       `no fault "meteor"`,
		"failover --kills 0":             "--kills must be positive",
		"failover --json missing/f.json": "there is no directory missing",
		"--link-delay -1ms":              "must not be negative",
		"fairness --floods huge":         `not "huge"`,
		"fairness --workload exchange":   "a service that echoes",
		"targets --rows replay":          `not "replay"`,
		"soak --samples 3":               "4 at least",
		"node":                           `"config" not set`,
		"benchmark":                      "unknown command",
	} {
		_, err := execute(t, strings.Fields(line)...)
		require.ErrorContains(t, err, want, line)
	}
}
