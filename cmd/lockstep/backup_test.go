package main

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/service"
)

// answering runs a command with an answer to its question, and returns what it wrote to the error stream too.
func answering(t *testing.T, answer string, args ...string) (out, asked string, status int) {
	var stdout, stderr strings.Builder
	root := rootCommand()
	root.SetArgs(args)
	root.SetIn(strings.NewReader(answer))
	root.SetOut(&stdout)
	root.SetErr(&stderr)
	if err := root.ExecuteContext(t.Context()); err != nil {
		return stdout.String(), stderr.String() + err.Error(), exitStatus(err)
	}
	return stdout.String(), stderr.String(), 0
}

func TestFromABackupToARestoreAndARecovery(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	file := filepath.Join(dir, "backup")
	expect := func(status int, text, answer string, args ...string) string {
		t.Helper()
		out, asked, got := answering(t, answer, args...)
		require.Equal(t, status, got, "%s%s", out, asked)
		require.Contains(t, out+asked, text)
		return out
	}
	old, err := cluster.Init(filepath.Join(dir, "old"), 1)
	require.NoError(t, err)
	config, err := cluster.LoadConfig(old.Nodes[0])
	require.NoError(t, err)
	config.Logger = slog.New(slog.NewTextHandler(t.Output(), nil))
	node, err := cluster.Start(t.Context(), config, func() service.ClusteredService { return fixed{state: "state"} })
	require.NoError(t, err)
	defer node.Close()
	expect(0, "Snapshot at", "", "snapshot", "--config", old.Client)
	expect(0, "1 image,", "", "backup", "--config", old.Client, "--out", file)
	expect(exitFailure, "is not overwritten", "", "backup", "--config", old.Client, "--out", file)
	expect(0, "The backup is sound", "", "backup", "verify", file)
	expect(0, "The log is sound", "", "log", "verify", file)
	expect(0, "fence passed", "", "log", "dump", file)
	expect(0, "backup, image ", "", "snapshot", "inspect", file)

	fresh, err := cluster.Init(filepath.Join(dir, "new"), 3)
	require.NoError(t, err)
	member := func(id int) string { return "--config=" + fresh.Nodes[id-1] }
	wipe := func() {
		for id := 1; id <= 3; id++ {
			require.NoError(t, os.RemoveAll(filepath.Join(dir, "new", fmt.Sprint("node-", id))))
		}
	}
	expect(exitFailure, "holds a node's data", "y\n", "restore", file, member(1))
	wipe()
	expect(exitDeclined, "Lost: whatever the old cluster committed after position", "", "restore", file, member(1))
	require.NoDirExists(t, filepath.Join(dir, "new", "node-1"))
	for flag, text := range map[string]string{
		"--to=0": "give a value", "--until=": "give a value", "--id=": "16 hex digits", "--to=999": "reaches from",
		"--until=2001-01-01": "began later", "--id=0123456789abcdef": "is mistyped", member(2): "one for each member",
	} {
		expect(exitFailure, text, "y\n", "restore", file, member(1), flag)
	}
	var report struct{ ID string }
	require.NoError(t, json.Unmarshal([]byte(expect(0, "[y/N]", "y\n", "restore", file, member(1), "--json")), &report))
	expect(0, "with --id "+report.ID, "", "restore", file, member(2), "--id", report.ID, "--yes")

	wipe()
	all := []string{member(1), member(2), member(3), "--yes"}
	expect(exitFailure, "a node is running on it", "", append([]string{"recover", config.Dir}, all...)...)
	require.NoError(t, node.Close())
	expect(exitFailure, "restore it", "", append([]string{"recover", file}, all...)...)
	expect(exitFailure, "lockstep recover", "", append([]string{"restore", config.Dir}, all...)...)

	data, err := os.ReadFile(file)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(file, data[:len(data)-1], 0o600))
	for _, args := range [][]string{{"backup", "verify", file}, {"log", "verify", file}, append([]string{"restore", file}, all...)} {
		expect(exitFinding, "cut short", "", args...)
	}
	assert.NoDirExists(t, filepath.Join(dir, "new", "node-1"))
	expect(0, "Made 3 directories", "", append([]string{"recover", config.Dir}, all...)...)
}
