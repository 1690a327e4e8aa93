package main

import (
	"log/slog"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/service"
)

func TestAClockIsAcceptedAndALossThatIsNoneIsNot(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	clients := filepath.Join(dir, "client.yaml")
	_, err := execute(t, "init", "--dir", dir, "--nodes", "1")
	require.NoError(t, err)
	config, err := cluster.LoadConfig(filepath.Join(dir, "node-1.yaml"))
	require.NoError(t, err)
	var years atomic.Int64
	config.Clock = func() time.Time { return time.Now().AddDate(int(years.Load()), 0, 0) }
	config.Logger = slog.New(slog.DiscardHandler)
	node, err := cluster.Start(t.Context(), config, func() service.ClusteredService { return fixed{} })
	require.NoError(t, err)
	defer func() { assert.NoError(t, node.Close()) }()
	_, err = execute(t, "snapshot", "--config", clients)
	require.NoError(t, err)

	_, err = execute(t, "accept-loss", "--config", clients, "--yes")
	require.ErrorIs(t, err, client.ErrDeclined)

	years.Store(10)
	out, err := execute(t, "accept-clock", "--config", clients, "--yes")
	require.NoError(t, err)
	accepted, err := time.Parse("Cluster time is "+time.RFC3339+".\n", out)
	require.NoError(t, err)
	assert.WithinDuration(t, config.Clock(), accepted, time.Hour)
}
