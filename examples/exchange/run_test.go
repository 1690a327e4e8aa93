package main

import (
	"bufio"
	"context"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestRunKillsTheLeaderEvenInAShortFile(t *testing.T) {
	w := newWorkspace(t)
	w.write("orders.csv", sampleOrders)
	output := w.succeed("run", "--orders=orders.csv", "--reports=reports.csv", "--kill-leader=2")
	require.Equal(t, sampleReports, w.read("reports.csv"))
	require.Regexp(t, `(?s)SIGKILL to leader . after order 3,.*SIGKILL to leader . after order 5,.*Longest gap.*identical images`, output)
}

func TestKillsAreSpreadOverTheRows(t *testing.T) {
	for rows, want := range map[int][3]int{1000: {250, 500, 750}, 4: {1, 2, 3}, 3: {1, 2, 3}, 1: {1, 1, 1}, 0: {0, 0, 0}} {
		require.Equal(t, want, [3]int{killRow(1, 3, rows), killRow(2, 3, rows), killRow(3, 3, rows)}, "%d rows", rows)
	}
}

// interruptRun signals a run once its nodes are up, and returns when it and all of them have ended.
func interruptRun(w workspace, signal syscall.Signal) (stderr string, err error) {
	w.write("orders.csv", sampleOrders)
	cmd := w.command("run", "--orders=orders.csv", "--reports=reports.csv", "--kill-leader=1000")
	var output strings.Builder
	cmd.Stderr = &output
	stdout, err := cmd.StdoutPipe()
	require.NoError(w, err)

	// The nodes inherit this pipe without knowing it, so it reaches its end only when the last has gone.
	allGone, inherited, err := os.Pipe()
	require.NoError(w, err)
	defer allGone.Close()
	cmd.ExtraFiles = []*os.File{inherited}
	require.NoError(w, cmd.Start())
	require.NoError(w, inherited.Close())

	line, err := bufio.NewReader(stdout).ReadString('\n')
	require.NoError(w, err)
	require.Contains(w, line, "Started 3 node processes")
	require.NoError(w, cmd.Process.Signal(signal))

	ctx, cancel := context.WithTimeout(w.Context(), dialTimeout)
	defer cancel()
	context.AfterFunc(ctx, func() { allGone.Close() })
	_, err = io.ReadAll(allGone)
	require.NoError(w, err, "a process is still running")
	err = cmd.Wait()
	return output.String(), err
}

func TestCtrlCLeavesNothingBehind(t *testing.T) {
	w := newWorkspace(t)
	stderr, err := interruptRun(w, syscall.SIGINT)
	require.EqualError(t, err, "exit status 1")
	require.Contains(t, stderr, "interrupt")
	w.requireNoTemporaryFiles()
}

func TestNodesDoNotOutliveAKilledRun(t *testing.T) {
	_, err := interruptRun(newWorkspace(t), syscall.SIGKILL)
	require.EqualError(t, err, "signal: killed")
}
