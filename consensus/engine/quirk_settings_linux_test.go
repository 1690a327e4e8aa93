package engine

import (
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
)

// Dragonboat looks at the working directory before main, so these tests run themselves in a child process.
const stageVariable, ownExecutable = "TEST_STAGE", "/proc/self/exe"

func ownArguments(t *testing.T) []string {
	return []string{ownExecutable, "-test.run=^" + t.Name() + "$"}
}

func runStage(t *testing.T, stage, dir string) (string, error) {
	child := exec.CommandContext(t.Context(), ownExecutable, ownArguments(t)[1:]...)
	child.Dir, child.Env = dir, append(os.Environ(), stageVariable+"="+stage, "TMPDIR=/tmp")
	output, err := child.CombinedOutput()
	require.NoError(t, os.Chmod(dir, 0o700))
	return string(output), err
}

func startAndLead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { newRig(t, 1, 1, 2, 3).start().lead() })
}

func TestRaftStartsInADirectoryThatMayNotBeSearched(t *testing.T) {
	switch os.Getenv(stageVariable) {
	case "lock out":
		// A process cannot be started in a directory that it may not enter, so this one loses the right and starts again.
		require.NoError(t, os.Chmod(".", 0))
		if os.Getuid() == 0 {
			require.NoError(t, syscall.Setuid(65534))
		}
		t.Setenv(stageVariable, "run")
		require.NoError(t, syscall.Exec(ownExecutable, ownArguments(t), os.Environ()))
	case "run":
		startAndLead(t)
		for _, path := range []string{"file", ".."} {
			_, err := os.Stat(path)
			require.ErrorIs(t, err, os.ErrPermission)
		}
	default:
		output, err := runStage(t, "lock out", t.TempDir())
		require.NoError(t, err, output)
	}
}

func TestRaftDoesNotStartBesideAFileOfDragonboatsSettings(t *testing.T) {
	if os.Getenv(stageVariable) != "" {
		startAndLead(t)
		return
	}
	for _, name := range []string{"dragonboat-soft-settings.json", "dragonboat-hard-settings.json"} {
		dir := t.TempDir()
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(`{"MaxEntrySize": 4096}`), 0o600))
		output, err := runStage(t, "run", dir)
		require.Error(t, err)
		require.Contains(t, output, name+" in the working directory")
	}
}
