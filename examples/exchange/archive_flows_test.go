//go:build orderflows

package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/examples/exchange/depth"
	"github.com/lockstep-rsm/lockstep/examples/exchange/orderfile"
	"github.com/lockstep-rsm/lockstep/examples/exchange/trading"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
)

func TestTheArchiveAloneGivesPastBooksAndAClusterThatGoesOnToTheOutsideAnswer(t *testing.T) {
	const flow, snapshots, reportsPerStep = "nasdaq-aapl", 10, 200 << 10
	o := &operator{workspace: newWorkspace(t), tool: filepath.Join(t.TempDir(), "lockstep"), nodes: map[client.MemberID]*process{}}
	out, err := exec.CommandContext(t.Context(), "go", "build", "-ldflags=-s -w", "-o", o.tool, "../../cmd/lockstep").CombinedOutput()
	require.NoError(t, err, "%s", out)
	layout, err := cluster.Init(filepath.Join(o.dir, "demo"), 3)
	require.NoError(t, err)
	_, err = testkit.MoveToOwnLoopback(append([]string{layout.Client}, layout.Nodes...)...)
	require.NoError(t, err)
	o.archiveTo("../archive", layout)
	clients, err := client.LoadConfig(layout.Client)
	require.NoError(t, err)
	now := func() bool { return true }
	startAll := func() {
		for id := range client.MemberID(3) {
			o.startNode(id + 1)
		}
	}

	startAll()
	file := orderFlowsFile(t, flow+".csv.gz")
	send := []string{"send", operatorConfig, "--orders", file, "--reports=reports.csv", "--session=gateway"}
	books := map[time.Time]string{}
	for step := 1; step <= snapshots; step++ {
		o.sender = o.start(append(send, "--rate=4000")...)
		leader := o.settle()
		if step%3 == 0 {
			o.nodes[leader].signalWhen(syscall.SIGKILL, now)
			o.startNode(leader)
			o.settle()
		}
		_, err := client.Snapshot(t.Context(), clients)
		require.NoError(t, err)
		o.settle()
		o.sender.signalWhen(syscall.SIGTERM, o.reportsReach(step*reportsPerStep))
		if step%4 == 2 {
			live, err := depth.Join(t.Context(), clients, trading.Demo)
			require.NoError(t, err)
			require.NotEmpty(t, live.Levels(trading.Buy, 1))
			books[live.Time] = strings.Join(view{symbol: trading.Demo, levels: 10_000}.lines(live), "\n") + "\n"
			live.Close()
		}
	}
	require.Len(t, books, 3)
	for id := range o.nodes {
		var position client.Position
		testkit.Await(t, "a member sees all in the archive", func() bool {
			status, err := client.Status(t.Context(), clients)
			require.NoError(t, err)
			m := status.Members[id-1]
			if position == 0 {
				position = m.CommitPosition
			}
			return m.Archive != nil && m.Archive.Position >= position
		})
	}

	// The disaster comes while orders flow, so the archive lacks the last of them.
	o.sender = o.start(append(send, "--rate=4000")...)
	o.settle()
	for id, node := range o.nodes {
		node.signalWhen(syscall.SIGKILL, now)
		require.NoError(t, os.RemoveAll(filepath.Join(o.dir, "demo", fmt.Sprint("node-", id))))
	}
	o.sender.signalWhen(syscall.SIGKILL, now)

	t.Logf("%s", o.lockstep("archive", "verify", "archive"))
	requireBooks := func() {
		for at, want := range books {
			require.Equal(t, want, o.succeed("watch", "--archive=archive", "--levels=10000", "--at", at.Format(time.RFC3339Nano)))
		}
	}
	requireBooks()
	require.NotContains(t, o.succeed("replay", "archive"), "DIFFERS")
	archived := strings.Count(o.succeed("orders", "--archive=archive"), "\n") - 1

	o.lockstep("restore", "archive", "--config", layout.Nodes[0], "--config", layout.Nodes[1], "--config", layout.Nodes[2], "--yes")
	startAll()
	o.succeed(append(send, "--restored")...)
	o.requireTheOutsideAnswer(flow)
	for _, node := range o.nodes {
		node.signalWhen(syscall.SIGTERM, now)
	}

	// The archive now has both histories, and between them every fill once.
	verdict := string(o.lockstep("archive", "verify", "archive"))
	require.Contains(t, verdict, "has 2 histories")
	t.Log(verdict)
	requireBooks()
	want, err := orderfile.Load(file)
	require.NoError(t, err)
	require.Less(t, archived, len(want), "the restored cluster had nothing left to do")
	fills := strings.Count(string(o.lockstep("export", "archive", "--stream=dropcopy")), "\n")
	require.Equal(t, 1+2*strings.Count(o.read("reports.csv"), ",trade,"), fills, "an empty event, and two legs for each trade")
}
