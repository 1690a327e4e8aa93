package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/cluster/clustertest"
	"github.com/lockstep-rsm/lockstep/service"
)

type fixed struct {
	service.Base
	state string
	err   error
}

func (fixed) OnStart(service.Cluster, *service.Snapshot) error { return nil }
func (fixed) OnSessionMessage(*service.ClientSession, []byte)  {}
func (f fixed) OnTakeSnapshot(w io.Writer) error {
	_, err := io.WriteString(w, f.state)
	return errors.Join(err, f.err)
}

func execute(t *testing.T, args ...string) (string, error) {
	var out strings.Builder
	root := rootCommand()
	root.SetArgs(args)
	root.SetOut(&out)
	err := root.ExecuteContext(t.Context())
	return out.String(), err
}

func TestFromInitToASnapshot(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	clients := filepath.Join(dir, "client.yaml")
	out, err := execute(t, "init", "--dir", dir, "--nodes", "3")
	require.NoError(t, err)
	assert.Contains(t, out, clients)
	_, err = execute(t, "status", "--config", clients)
	require.ErrorIs(t, err, client.ErrUnavailable)

	third := filepath.Join(dir, "node-3.yaml")
	_, err = execute(t, "format", "--config", third)
	require.ErrorContains(t, err, "already formatted")
	out, err = execute(t, "format", "--if-empty", "--config", third)
	require.NoError(t, err)
	assert.Contains(t, out, "is formatted already")
	require.NoError(t, os.RemoveAll(filepath.Join(dir, "node-3")))
	_, err = execute(t, "format", "--if-empty", "--config", third)
	require.NoError(t, err)

	for id := 1; id <= 2; id++ {
		config, err := cluster.LoadConfig(filepath.Join(dir, fmt.Sprintf("node-%d.yaml", id)))
		require.NoError(t, err)
		config.Logger = slog.New(slog.NewTextHandler(t.Output(), nil))
		node, err := cluster.Start(t.Context(), config, func() service.ClusteredService { return fixed{} })
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, node.Close()) })
	}
	out, err = execute(t, "snapshot", "--config", clients)
	require.NoError(t, err)
	assert.Regexp(t, `^Snapshot at position \d+\.\n(?s:.+)\nMEMBER +ROLE`, out)

	var status struct {
		Leader  int `json:"leader"`
		Members []struct {
			ID      int    `json:"id"`
			Role    string `json:"role"`
			Commit  int    `json:"commit_position"`
			Applied int    `json:"applied_position"`
		} `json:"members"`
		Verdict struct{ Level, Headline string }
	}
	for status.Leader == 0 {
		out, err = execute(t, "status", "--config", clients, "--json")
		require.NoError(t, err)
		require.NoError(t, json.Unmarshal([]byte(out), &status))
	}
	require.Len(t, status.Members, 3)
	assert.Contains(t, status.Verdict.Headline, "aking messages")
	leader := status.Members[status.Leader-1]
	assert.Equal(t, status.Leader, leader.ID)
	assert.Equal(t, "leader", leader.Role)
	assert.Positive(t, leader.Applied)
	assert.GreaterOrEqual(t, leader.Commit, leader.Applied)
	assert.Equal(t, "unreachable", status.Members[2].Role)
}

func TestSnapshotFailsUnlessEveryMemberHasTheSameImage(t *testing.T) {
	for want, odd := range map[string]fixed{`images of members 1 and 2 at position \d+ differ`: {state: "odd"}, "has no image|no room": {err: errors.New("no room")}} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			c := clustertest.StartEach(t, func(id cluster.MemberID) service.ClusteredService {
				return map[cluster.MemberID]fixed{2: odd}[id]
			}, clustertest.Options{Configure: func(c *cluster.Config) { c.IgnoreDivergence = true }})
			c.Sync()
			clients := filepath.Join(t.TempDir(), "client.yaml")
			require.NoError(t, os.WriteFile(clients, []byte("addresses: ["+c.ClientConfig().Addresses[0]+"]"), 0o600))
			_, err := execute(t, "snapshot", "--config", clients, "--wait", map[bool]string{true: "1m", false: "0s"}[odd.err == nil])
			require.Error(t, err)
			assert.Regexp(t, want, err.Error())
		})
	}
}
