package observetests

import (
	"context"
	"errors"
	"flag"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/cluster/internal/testrig"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
)

const nodeRole = "tally node"

var kills = flag.Int("kills", 3, "how many leaders TestKilledLeadersRepeatNoLine kills")

// serveAsNode is sent the path of its config, and logs to the file that it inherits. It answers each further request
// with its status, and stops when the parent hangs up.
func serveAsNode(parent *testkit.Parent) error {
	var path string
	if err := parent.Receive(&path); err != nil {
		return err
	}
	config, err := cluster.LoadConfig(path)
	if err != nil {
		return err
	}
	config.Logger = slog.New(slog.NewTextHandler(parent.File(0), nil))
	node, err := cluster.Start(context.Background(), config, newTally)
	if err != nil {
		return err
	}
	for err == nil && parent.Receive(new(struct{})) == nil {
		err = parent.Send(node.Status())
	}
	return errors.Join(err, node.Close())
}

func TestKilledLeadersRepeatNoLine(t *testing.T) {
	t.Parallel()
	r := testrig.FromInit(t, cluster.Init, 3, nil)
	log, err := os.OpenFile(filepath.Join(t.TempDir(), "log"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	require.NoError(t, err)
	defer log.Close()
	var nodes [3]*testkit.Process
	start := func(i int) {
		nodes[i], err = testkit.StartProcess(testkit.ProcessConfig{Role: nodeRole, Files: []*os.File{log}})
		require.NoError(t, err)
		t.Cleanup(nodes[i].Kill)
		require.NoError(t, nodes[i].Send(r.Layout.Nodes[i]))
	}
	status := func(i int) (s client.MemberStatus) {
		require.NoError(t, nodes[i].Send(struct{}{}))
		require.NoError(t, nodes[i].Receive(&s, testkit.Patience))
		return s
	}
	// leaderOfAll waits until every member has applied what the leader had committed.
	leaderOfAll := func() (leader int) {
		r.Await("there is a leader", func() bool {
			leader = (leader + 1) % len(nodes)
			s := status(leader)
			return s.Role == client.Leader && s.Ready
		})
		committed := status(leader).CommitPosition
		for i := range nodes {
			r.Await("a member has caught up", func() bool { s := status(i); return s.Ready && s.AppliedPosition >= committed })
		}
		return leader
	}
	logged := func() string {
		text, err := os.ReadFile(log.Name())
		require.NoError(t, err)
		return string(text)
	}
	for i := range nodes {
		start(i)
	}

	const callers = 8
	load, stopLoad := context.WithCancel(r.Ctx)
	var calling sync.WaitGroup
	defer calling.Wait()
	defer stopLoad()
	var sent atomic.Int64
	s := r.Dial(r.Clients)
	for range callers {
		calling.Go(func() {
			for load.Err() == nil {
				if _, err := s.Call(r.Ctx, nil); err != nil {
					t.Error(err)
					return
				}
				sent.Add(1)
			}
		})
	}
	flows := func() {
		before := sent.Load()
		r.Await("messages flow", func() bool { return sent.Load() > before+200 })
	}
	for range *kills {
		leader := leaderOfAll()
		flows()
		nodes[leader].Kill()
		flows()
		start(leader)
	}
	stopLoad()
	calling.Wait()
	leaderOfAll()
	for _, node := range nodes {
		node.Hangup()
		exit := node.Wait()
		require.True(t, exit.Success(), exit.Error())
	}

	lost := missing(t, logged(), int(sent.Load()))
	t.Logf("%d kills have lost %d of %d lines, and repeated none", *kills, len(lost), sent.Load())
	require.LessOrEqual(t, len(lost), *kills, "a kill may cost only the line that was being written")
}
