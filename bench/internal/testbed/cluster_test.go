package testbed

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
	"github.com/lockstep-rsm/lockstep/service"
)

// parentVariable makes the test binary a harness that starts a cluster in that directory and waits.
const parentVariable = "TESTBED_PARENT"

type mute struct{ service.Base }

func (mute) OnStart(service.Cluster, *service.Snapshot) error { return nil }
func (mute) OnSessionMessage(*service.ClientSession, []byte)  {}
func (mute) OnTakeSnapshot(io.Writer) error                   { return nil }

func newMute() service.ClusteredService { return mute{} }

// busy logs and makes files beside its node's for as long as it runs, as a node does now and then.
type busy struct {
	mute
	stop, stopped chan struct{}
}

func newBusy() service.ClusteredService {
	return busy{stop: make(chan struct{}), stopped: make(chan struct{})}
}

func (b busy) OnStart(service.Cluster, *service.Snapshot) error {
	clusters, err := filepath.Glob(filepath.Join(os.Getenv(parentVariable), "*"))
	go func() {
		defer close(b.stopped)
		for {
			select {
			case <-b.stop:
				return
			case <-time.After(time.Millisecond):
				fmt.Fprintln(os.Stderr, "busy")
				_ = os.MkdirAll(filepath.Join(clusters[0], "busy"), 0o700)
			}
		}
	}()
	return err
}

func (b busy) OnTerminate() {
	close(b.stop)
	<-b.stopped
}

func TestMain(m *testing.M) {
	Serve(func(name string) func() service.ClusteredService {
		return map[string]func() service.ClusteredService{"": newMute, "busy": newBusy}[name]
	})
	if dir := os.Getenv(parentVariable); dir != "" {
		c, err := Start(context.Background(), Config{Dir: dir, Nodes: 1, ServiceName: "busy"})
		if err != nil {
			panic(err)
		}
		fmt.Println(c.ClientConfig().Addresses[0])
		_, _ = io.Copy(io.Discard, os.Stdin)
		panic(c.Close())
	}
	os.Exit(m.Run())
}

func TestNodesAndDataGoWithAKilledParent(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	parent := exec.CommandContext(t.Context(), os.Args[0])
	parent.Env, parent.Stderr = append(os.Environ(), parentVariable+"="+dir), os.Stderr
	_, err := parent.StdinPipe()
	require.NoError(t, err)
	output, err := parent.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, parent.Start())
	lines := bufio.NewScanner(output)
	require.True(t, lines.Scan())
	node := client.Config{Addresses: []string{lines.Text()}}
	_, err = client.Status(t.Context(), node)
	require.NoError(t, err)

	require.NoError(t, parent.Process.Kill())
	require.Error(t, parent.Wait())
	testkit.Await(t, "the node has gone", func() bool {
		_, err := client.Status(t.Context(), node)
		return err != nil
	})
	testkit.Await(t, "its data has gone", func() bool {
		left, err := os.ReadDir(dir)
		return err == nil && len(left) == 0
	})
}

func TestANodeThatDiesEndsTheContext(t *testing.T) {
	t.Parallel()
	c, err := Start(t.Context(), Config{Dir: t.TempDir(), Nodes: 1})
	require.NoError(t, err)
	defer c.Close()
	c.processes[0].child.Signal(os.Kill)
	<-c.Context().Done()
	require.ErrorContains(t, context.Cause(c.Context()), "node 1 ended (signal: killed)")
	_, err = c.processes[0].Usage()
	require.ErrorContains(t, err, "signal: killed")
}

func TestBallastIsInTheImageAndComesBack(t *testing.T) {
	t.Parallel()
	const ballast = 8 << 20
	c, err := Start(t.Context(), Config{Dir: t.TempDir(), Nodes: 1, BallastBytes: ballast})
	require.NoError(t, err)
	defer c.Close()
	before, err := c.DiskBytes(1)
	require.NoError(t, err)
	_, err = client.Snapshot(c.Context(), c.ClientConfig())
	require.NoError(t, err)
	after, err := c.DiskBytes(1)
	require.NoError(t, err)
	require.GreaterOrEqual(t, after-before, int64(ballast))

	c.processes[0].Kill()
	require.NoError(t, c.Restart(1, 0))
	_, err = c.Settle()
	require.NoError(t, err)
	usage, err := c.processes[0].FreeMemory()
	require.NoError(t, err)
	require.Greater(t, usage.Memory, int64(ballast))
}

func TestAChildThatWasNotServedStartsNoCluster(t *testing.T) {
	t.Setenv(testkit.RoleVariable, childRole)
	_, err := Start(t.Context(), Config{Dir: t.TempDir(), Nodes: 1})
	require.ErrorContains(t, err, "call harness.ServeNode")
}
