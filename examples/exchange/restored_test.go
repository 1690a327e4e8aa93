package main

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
)

func TestSendStopsAtARestoredClusterAndGoesBackOnlyIfItIsTold(t *testing.T) {
	if testing.Short() {
		t.Skip("it starts processes")
	}
	w := newWorkspace(t)
	want, _ := w.generate(20_000)
	layout, err := cluster.Init(filepath.Join(w.dir, "cluster"), 1)
	require.NoError(w, err)
	clients, err := client.LoadConfig(layout.Client)
	require.NoError(w, err)
	config, err := cluster.LoadConfig(layout.Nodes[0])
	require.NoError(w, err)
	send := []string{"send", "--config=" + layout.Client, "--orders=orders.csv", "--reports=reports.csv", "--session=gateway"}
	slowly := append([]string{"send", "--rate=2000"}, send[1:]...)
	node := w.start("node", "--config", layout.Nodes[0])

	w.start(slowly...).signalWhen(syscall.SIGKILL, w.reportsReach(len(want)/100))
	file := filepath.Join(w.dir, "backup")
	_, err = client.Backup(w.Context(), clients, file, client.BackupOptions{})
	require.NoError(w, err)
	backedUp := len(w.read("reports.csv"))
	sender := w.start(slowly...)
	node.signalWhen(syscall.SIGKILL, w.reportsReach(backedUp+len(want)/50))
	require.NoError(w, os.RemoveAll(config.Dir))
	_, err = cluster.Restore(w.Context(), file, cluster.RestoreOptions{Nodes: []cluster.Config{config}})
	require.NoError(w, err)
	w.start("node", "--config", layout.Nodes[0])

	<-sender.ended
	require.Error(w, sender.err)
	require.Contains(w, sender.output.String(), "With --restored")
	before := w.read("reports.csv")
	require.Contains(w, w.fail(send...), "With --restored")
	require.Equal(w, before, w.read("reports.csv"))

	require.Contains(w, w.succeed(append(send, "--restored")...), "The reports go back to row")
	require.Equal(w, want, w.read("reports.csv"))
	void, err := filepath.Glob(filepath.Join(w.dir, "reports.csv.void-*"))
	require.NoError(w, err)
	require.Len(w, void, 1)
	require.NotEmpty(w, w.read(filepath.Base(void[0])))
	require.Contains(w, before, w.read(filepath.Base(void[0])))
}
