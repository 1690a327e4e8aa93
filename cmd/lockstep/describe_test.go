package main

import (
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/internal/mark"
	"github.com/lockstep-rsm/lockstep/service"
)

func TestDescribeTellsARunningNodeFromOneThatWasKilled(t *testing.T) {
	const variable = "DESCRIBED_NODE_DIR"
	start := func(dir string) (*cluster.Node, error) {
		return cluster.Start(t.Context(), cluster.Config{Cluster: "equities", Dir: dir}, func() service.ClusteredService { return fixed{} })
	}
	if dir := os.Getenv(variable); dir != "" {
		_, err := start(dir)
		require.NoError(t, err)
		_, _ = io.Copy(io.Discard, os.Stdin) // it ends with the parent
		return
	}
	if testing.Short() {
		t.Skip("starts a process")
	}
	t.Parallel()
	dir := t.TempDir()
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env, child.Stderr = append(os.Environ(), variable+"="+dir), t.Output()
	_, err := child.StdinPipe()
	require.NoError(t, errors.Join(err, child.Start()))

	var running cluster.Mark
	require.Eventually(t, func() bool {
		out, err := execute(t, "describe", dir, "--json")
		return err == nil && json.Unmarshal([]byte(out), &running) == nil && running.Ready
	}, time.Minute, 20*time.Millisecond)
	assert.Equal(t, child.Process.Pid, running.PID)
	_, err = start(dir)
	require.ErrorContains(t, err, "is locked")

	require.NoError(t, child.Process.Kill())
	require.Error(t, child.Wait())
	out, err := execute(t, "describe", dir)
	require.ErrorContains(t, err, "ended without a word")
	assert.Equal(t, exitFinding, exitStatus(err))
	assert.Regexp(t, `(?s)^State: +crashed\nMember: +1 of cluster "equities".*leader in term \d+; committed [1-9]`, out)
	assert.NotContains(t, out, "locked")

	node, err := start(dir)
	require.NoError(t, err)
	require.NoError(t, node.Close())
	out, err = execute(t, "describe", dir)
	require.NoError(t, err)
	assert.Regexp(t, `(?s)^State: +stopped\n.*Last errors.*ended without a word`, out)
}

func TestDescribeLeavesTextAsTextAndNamesWhatItCannotRead(t *testing.T) {
	dir := t.TempDir()
	_, err := execute(t, "describe", dir)
	require.ErrorContains(t, err, "is no node's data directory")
	assert.Equal(t, exitFailure, exitStatus(err))

	require.NoError(t, mark.NewWriter(vfs.Default, dir).Close(errors.New("\x1b[2J\u009b\nState: running")))
	for _, args := range [][]string{{"describe", dir}, {"describe", dir, "--json"}} {
		out, err := execute(t, args...)
		assert.Equal(t, exitFinding, exitStatus(err))
		assert.Contains(t, out, `[2J\u009b`)
		assert.NotRegexp(t, "\x1b|\nState: running", out)
	}

	require.NoError(t, os.WriteFile(filepath.Join(dir, mark.Name), []byte("LSMARK"), 0o600))
	_, err = execute(t, "describe", dir)
	require.ErrorIs(t, err, mark.ErrDamaged)
	assert.Equal(t, exitFinding, exitStatus(err))
}
