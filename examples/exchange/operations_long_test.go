//go:build long

package main

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster/client"
)

func TestOperationsLeaveTheReportsAlone(t *testing.T) {
	if testing.Short() {
		t.Skip("it builds lockstep, and starts many processes")
	}
	o := &operator{workspace: newWorkspace(t), tool: filepath.Join(t.TempDir(), "lockstep"), nodes: map[client.MemberID]*process{}}
	out, err := exec.CommandContext(t.Context(), "go", "build", "-ldflags=-s -w", "-o", o.tool, "../../cmd/lockstep").CombinedOutput()
	require.NoError(t, err, "%s", out)
	orders := filepath.Join(o.dir, "orders.csv")
	if *ordersFlag == "" {
		o.generate(50_000)
	}
	orders, err = filepath.Abs(cmp.Or(*ordersFlag, orders))
	require.NoError(t, err)
	o.succeed("send", o.serve("undisturbed"), "--orders="+orders, "--reports=undisturbed.csv")

	const oldBuild = "--newest-version=1"
	o.lockstep("init", "--dir=demo", "--nodes=3")
	for id := range client.MemberID(3) {
		o.startNode(id+1, oldBuild)
	}
	send := []string{"send", operatorConfig, "--orders=" + orders, "--reports=reports.csv", "--session=gateway"}
	o.sender = o.start(append(send, fmt.Sprint("--rate=", *rateFlag))...)

	var said string
	o.inTurn(func(id client.MemberID) { said += o.restart(id, oldBuild) })
	require.Contains(t, said, "handed over")
	t.Log("every node has been restarted")

	o.inTurn(func(id client.MemberID) { o.restart(id) })
	o.lockstep("version", "activate", "2", operatorConfig)
	t.Log("version 2 is in force")

	o.inTurn(o.replace)
	t.Log("every member has been replaced")

	// The pace is slow enough for the busiest machine, so what is left of the test's own orders goes without it.
	if *ordersFlag == "" {
		o.sender.signalWhen(syscall.SIGTERM, func() bool { return true })
		o.sender = o.start(send...)
	}
	<-o.sender.ended
	require.NoError(t, o.sender.err, "%s", &o.sender.output)
	reports := o.read("reports.csv")
	if *reportsFlag != "" {
		require.NoError(t, os.WriteFile(*reportsFlag, []byte(reports), 0o600))
	}
	require.True(t, reports == o.read("undisturbed.csv"), "the reports differ from those of an undisturbed run") //nolint:testifylint // a diff would be megabytes
	// It fails unless the three new members hold the same state.
	o.lockstep("snapshot", operatorConfig)
}
