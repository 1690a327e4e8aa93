//go:build orderflows

package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

// The order flows and their right answers come from elsewhere, and are not part of the repository. ORDER_FLOWS is the
// absolute path of a directory that holds each flow as NAME.csv.gz, and "check", a Python script that judges a reports file.

func orderFlowsFile(t *testing.T, name string) string {
	dir := os.Getenv("ORDER_FLOWS")
	require.True(t, filepath.IsAbs(dir), "ORDER_FLOWS must be an absolute path, and is %q", dir)
	return filepath.Join(dir, name)
}

func (w workspace) requireTheOutsideAnswer(flow string) {
	verdict, err := exec.Command("python3", orderFlowsFile(w.T, "check"), flow, filepath.Join(w.dir, "reports.csv")).CombinedOutput()
	require.NoError(w, err, "%s", verdict)
}

func TestRunGivesTheOutsideAnswersThroughThreeKills(t *testing.T) {
	t.Parallel()
	for _, flow := range []string{"flash1-normal", "nasdaq-aapl"} {
		t.Run(flow, func(t *testing.T) {
			w := newWorkspace(t)
			output := w.succeed("run", "--orders", orderFlowsFile(t, flow+".csv.gz"), "--reports=reports.csv", "--kill-leader=3")
			require.Equal(t, 3, strings.Count(output, "SIGKILL"), output)
			w.requireTheOutsideAnswer(flow)
		})
	}
}

func TestSendGivesTheOutsideAnswerThroughFiveOfItsOwnKills(t *testing.T) {
	const kills, reportBytes = 5, 70 << 20
	w := newWorkspace(t)
	send := []string{"send", w.serve("cluster"), "--orders", orderFlowsFile(t, "flash1-normal.csv.gz"), "--reports=reports.csv", "--session=gateway"}
	for kill := 1; kill <= kills; kill++ {
		t.Log(w.start(send...).signalWhen(syscall.SIGKILL, w.reportsReach(reportBytes*kill/(kills+2))))
	}
	require.Contains(t, w.succeed(send...), "Resuming")
	w.requireTheOutsideAnswer("flash1-normal")
}
