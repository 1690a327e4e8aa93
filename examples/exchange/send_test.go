package main

import (
	"bytes"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
)

func TestANodeServesSendStopsCleanlyAndKeepsItsBook(t *testing.T) {
	w := newWorkspace(t)
	layout, err := cluster.Init(filepath.Join(w.dir, "cluster"), 1)
	require.NoError(t, err)

	serve := func(orders string, stop syscall.Signal, flags ...string) string {
		var output bytes.Buffer
		node := w.command("node", "--config", layout.Nodes[0])
		node.Stdout, node.Stderr = &output, &output
		require.NoError(t, node.Start())

		w.write("orders.csv", orders)
		w.succeed(append([]string{"send", "--config", layout.Client, "--orders=orders.csv", "--reports=reports.csv"}, flags...)...)

		require.NoError(t, node.Process.Signal(stop))
		require.NoError(t, node.Wait(), "%s", &output)
		return w.read("reports.csv")
	}

	const header = "action,order_id,side,price,quantity,time_in_force\n"
	require.Equal(t, sampleReports+"8,accepted,6,buy,90,3,,\n", serve(sampleOrders+"new,6,buy,90,3,day\n", syscall.SIGINT, "--rate=100"))
	require.Contains(t, serve(header+"cancel,6,,,,\n", syscall.SIGTERM), "\n1,cancelled,6,buy,90,3,,\n")
}
