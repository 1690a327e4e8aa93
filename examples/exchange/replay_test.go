package main

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/cluster/clustertest"
	"github.com/lockstep-rsm/lockstep/examples/exchange/engine"
	"github.com/lockstep-rsm/lockstep/service"
)

func TestReplayMatchesAKilledNode(t *testing.T) {
	w := newWorkspace(t)
	layout, err := cluster.Init(filepath.Join(w.dir, "cluster"), 1)
	require.NoError(t, err)
	config, err := cluster.LoadConfig(layout.Nodes[0])
	require.NoError(t, err)
	clients, err := client.LoadConfig(layout.Client)
	require.NoError(t, err)
	node := w.command("node", "--config", layout.Nodes[0])
	require.NoError(t, node.Start())
	w.write("orders.csv", sampleOrders)
	w.succeed("send", "--config", layout.Client, "--orders=orders.csv", "--reports=reports.csv")
	_, err = client.Snapshot(t.Context(), clients)
	require.NoError(t, err)
	require.Contains(t, w.fail("replay", config.Dir), "a node is running on it")
	require.NoError(t, node.Process.Kill())
	require.Error(t, node.Wait())

	require.Regexp(t, `(?s)output matches the record at positions 1 to \d+.*image at \d+ matches`, w.succeed("replay", config.Dir))
	require.Contains(t, w.fail("replay", config.Dir, "--until", "yesterday"), "--until")
}

// drawing is an engine from another build.
type drawing struct {
	service.ClusteredService
	cluster service.Cluster
}

func (d *drawing) OnStart(c service.Cluster, snapshot *service.Snapshot) error {
	d.cluster = c
	return d.ClusteredService.OnStart(c, snapshot)
}

func (d *drawing) OnSessionOpen(*service.ClientSession) { d.cluster.Rand().Uint64() }

func TestReplayFailsOnADifference(t *testing.T) {
	w := newWorkspace(t)
	c := clustertest.Start(t, func() service.ClusteredService { return &drawing{ClusteredService: engine.New()} }, clustertest.Options{Nodes: 1})
	c.Dial()
	_, err := client.Snapshot(t.Context(), c.ClientConfig())
	require.NoError(t, err)
	c.Stop(1)
	require.Contains(t, w.fail("replay", c.Dir(1)), "The output first DIFFERS at")
}
