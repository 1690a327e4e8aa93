package main

import (
	"log/slog"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/service"
)

type allergic struct{ fixed }

func (allergic) OnSessionMessage(*service.ClientSession, []byte) { panic("bad\x1b[2J") }

func TestQuarantineChangesNothingWithoutAYes(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	_, err := execute(t, "init", "--dir", dir, "--nodes", "1")
	require.NoError(t, err)
	path := filepath.Join(dir, "node-1.yaml")
	config, err := cluster.LoadConfig(path)
	require.NoError(t, err)
	config.Logger = slog.New(slog.DiscardHandler)
	start := func() (*cluster.Node, error) {
		return cluster.Start(t.Context(), config, func() service.ClusteredService { return allergic{} })
	}
	node, err := start()
	require.NoError(t, err)
	session, err := client.Dial(t.Context(), node.ClientConfig())
	require.NoError(t, err)
	_, err = session.Send(t.Context(), []byte("poison"))
	require.NoError(t, err)
	<-node.Done()
	session.Detach()

	// Only the first yes is recorded, so the reason shows which that was.
	for _, c := range []struct {
		input, flag string
		agrees      bool
	}{
		{"", "", false}, {"\n", "", false}, {"n\ny\n", "", false}, {"yes, but\n", "", false},
		{" Yes\r\n", "", true}, {"y", "", true}, {"n\n", "--yes", true},
	} {
		var out strings.Builder
		root := rootCommand()
		root.SetArgs(append([]string{"quarantine", "--config", path, "--reason", c.input}, strings.Fields(c.flag)...))
		root.SetIn(strings.NewReader(c.input))
		root.SetOut(&out)
		root.SetErr(&out)
		if err := root.ExecuteContext(t.Context()); c.agrees {
			require.NoError(t, err, "%q", c.input)
		} else {
			require.ErrorContains(t, err, "nothing was changed", "%q", c.input)
		}
		assert.Contains(t, out.String(), `bad\x1b[2J`)
		assert.Equal(t, c.flag == "", strings.Contains(out.String(), "[y/N]"))
		assert.Equal(t, c.agrees, strings.Contains(out.String(), "Quarantined on 1 of 1"))
	}
	node, err = start()
	require.NoError(t, err)
	defer func() { assert.NoError(t, node.Close()) }()
	recorded := node.Status().Quarantine
	require.Len(t, recorded, 1)
	assert.Equal(t, " Yes\r\n", recorded[0].Reason)
}
