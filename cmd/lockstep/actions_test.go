package main

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/cluster/clustertest"
	"github.com/lockstep-rsm/lockstep/service"
)

// slowToStop waits in a snapshot if it is the member that is held.
type slowToStop struct {
	fixed
	id      cluster.MemberID
	held    *atomic.Uint64
	release chan struct{}
}

func (s slowToStop) OnTakeSnapshot(io.Writer) error {
	if s.held.Load() == uint64(s.id) {
		<-s.release
	}
	return nil
}

func TestTransferSuspendResumeAndShutdown(t *testing.T) {
	t.Parallel()
	held, release := new(atomic.Uint64), make(chan struct{})
	c := clustertest.StartEach(t, func(id cluster.MemberID) service.ClusteredService {
		return slowToStop{id: id, held: held, release: release}
	}, clustertest.Options{})
	path := filepath.Join(t.TempDir(), "client.yaml")
	require.NoError(t, os.WriteFile(path, []byte("addresses: ["+strings.Join(c.ClientConfig().Addresses, ", ")+"]"), 0o600))
	config := "--config=" + path
	succeed := func(args ...string) string {
		out, err := execute(t, append(args, config)...)
		require.NoError(t, err)
		return out
	}

	c.Sync()
	var handover client.Handover
	require.NoError(t, json.Unmarshal([]byte(succeed("leader", "transfer", "--json")), &handover))
	require.NotEqual(t, handover.From, handover.To)
	assert.Contains(t, succeed("leader", "transfer", "--to", fmt.Sprint(handover.From)), fmt.Sprintf("to member %d, which leads", handover.From))
	offered, err := execute(t, "__complete", "leader", "transfer", config, "--to", "")
	require.NoError(t, err)
	assert.Regexp(t, `^([123]\n){2,3}:4\n`, offered)
	_, err = execute(t, "leader", "transfer", config, "--to=7")
	assert.Equal(t, exitDeclined, exitStatus(err))
	_, err = execute(t, "leader", "transfer", config, "--to=0")
	assert.ErrorContains(t, err, "ids start at 1")

	assert.Regexp(t, `^Suspended at position \d+\.\n$`, succeed("suspend"))
	assert.True(t, c.Node(c.Leader()).Status().Suspended)
	assert.Regexp(t, `^\{"position":\d+\}\n$`, succeed("resume", "--json"))
	assert.False(t, c.Node(c.Leader()).Status().Suspended)

	c.Stop(3)
	c.Sync()
	assert.Regexp(t, `^Shut down at position \d+\.\nStopped: 1 2\nUnreachable beforehand: 3\n$`, succeed("shutdown"))
	require.NoError(t, c.Wait(1))
	require.NoError(t, c.Wait(2))

	c.Restart(c.Members()...)
	c.Sync()
	slow := c.Leader()%3 + 1
	held.Store(uint64(slow))
	defer close(release)
	out, err := execute(t, "shutdown", config, "--json", "--wait=500ms")
	require.ErrorContains(t, err, "did not stop within 500ms")
	var report client.ShutdownReport
	require.NoError(t, json.Unmarshal([]byte(out), &report))
	assert.Contains(t, report.Running, slow)
}
