//go:build unix

package main

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// runbookPatience only ends a run that hangs.
const runbookPatience = 4 * time.Minute

// TestTheRunbook gives the shell every block of the page, in order, and stops at the first command that fails.
func TestTheRunbook(t *testing.T) {
	if testing.Short() {
		t.Skip("it builds and starts programs")
	}
	t.Parallel()
	page, err := os.ReadFile("../../docs/operations.md")
	require.NoError(t, err)
	script := "set -ex\n"
	for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(string(page), -1) {
		script += block[1]
	}
	for _, command := range []string{"leader transfer", "version activate", "member replace", "backup", "restore", "recover", "shutdown", "describe"} {
		require.Contains(t, script, "lockstep "+command)
	}

	dir, bin := t.TempDir(), t.TempDir()
	output, err := exec.CommandContext(t.Context(), "go", "build", "-ldflags=-s -w", "-o", bin, ".", "../../examples/exchange").CombinedOutput()
	require.NoError(t, err, "%s", output)
	// A file, and not a pipe, so that the wait ends with the shell though its nodes still run.
	transcript, err := os.Create(filepath.Join(bin, "transcript"))
	require.NoError(t, err)
	defer transcript.Close()

	ctx, cancel := context.WithTimeout(t.Context(), runbookPatience)
	defer cancel()
	shell := exec.CommandContext(ctx, "sh", "-c", script)
	shell.Dir, shell.Stdout, shell.Stderr = dir, transcript, transcript
	shell.Env = append(os.Environ(), "PATH="+strings.Join([]string{bin, os.Getenv("PATH")}, ":"))
	shell.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	require.NoError(t, shell.Start())
	err = shell.Wait()
	leftRunning := syscall.Kill(-shell.Process.Pid, syscall.SIGKILL) == nil
	said, _ := os.ReadFile(transcript.Name())
	t.Logf("%s", said)
	require.NoError(t, err)
	require.False(t, leftRunning, "the runbook must end by stopping what it started")
}
