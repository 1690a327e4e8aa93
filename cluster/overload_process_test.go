//go:build unix

package cluster

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/environment"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
	"github.com/lockstep-rsm/lockstep/service"
)

// The tests of memory and descriptors run each node in a process of its own, which is this test binary.
const nodeRole = "test node"

type nodeSpec struct {
	ConfigFile string
	// OpenFiles, unless it is 0, is the process's limit.
	OpenFiles int
}

func init() {
	if parent := testkit.ParentOf(nodeRole); parent != nil {
		testkit.ExitWith(runChild(parent))
	}
}

// runChild answers each order with the bytes of memory in use, and stops when its parent hangs up.
func runChild(parent *testkit.Parent) error {
	var spec nodeSpec
	if err := parent.Receive(&spec); err != nil {
		return err
	}
	config, err := LoadConfig(spec.ConfigFile)
	if err != nil {
		return err
	}
	// So long that only overload, and no busy machine, causes an election.
	config.ElectionTimeout, config.SnapshotBytes = 2*time.Second, 1<<30
	env := config.environment(context.Background())
	if files := spec.OpenFiles; files > 0 {
		var limit syscall.Rlimit
		_, _ = fmt.Sscan(fmt.Sprint(files, files), &limit.Cur, &limit.Max) // their type depends on the system
		if err := syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil {
			return err
		}
		env.SegmentBytes, config.SnapshotBytes, config.ElectionTimeout = 256<<10, 256<<10, time.Second
	}
	var slow atomic.Bool
	var disk sync.RWMutex
	env.FS = errorfs.Wrap(env.FS, errorfs.InjectorFunc(func(errorfs.Op) error {
		disk.RLock()
		defer disk.RUnlock()
		return nil
	}))
	node, err := Start(environment.With(context.Background(), env), config, func() service.ClusteredService { return &worker{slow: &slow} })
	if err != nil {
		return err
	}
	for order := ""; parent.Receive(&order) == nil; {
		var memory runtime.MemStats
		switch order {
		case "slow", "fast":
			slow.Store(order == "slow")
		case "freeze disk":
			disk.Lock()
		case "thaw disk":
			disk.Unlock()
		case "measure":
			runtime.GC()
			runtime.GC() // empties the pools
			runtime.ReadMemStats(&memory)
		}
		_ = parent.Send(memory.HeapAlloc + memory.StackInuse) // Receive fails too
	}
	return node.Close()
}

type child struct {
	t       *testing.T
	config  Config
	process *testkit.Process
}

func startChild(t *testing.T, path string, files int) *child {
	config, err := LoadConfig(path)
	require.NoError(t, err)
	process, err := testkit.StartProcess(testkit.ProcessConfig{Role: nodeRole, Output: t.Output()})
	require.NoError(t, err)
	t.Cleanup(process.Kill)
	require.NoError(t, process.Send(nodeSpec{ConfigFile: path, OpenFiles: files}))
	c := &child{t: t, config: config, process: process}
	c.order("start")
	return c
}

func (c *child) order(text string) (memory int) {
	require.NoError(c.t, c.process.Send(text))
	require.NoError(c.t, c.process.Receive(&memory, 0))
	return memory
}

// stop may be called again.
func (c *child) stop() {
	c.process.Hangup()
	exit := c.process.Wait()
	assert.True(c.t, exit.Success(), "member %d %v", c.config.ID, exit)
}

// processCluster is a cluster of children.
type processCluster struct {
	t        *testing.T
	ctx      context.Context
	paths    []string
	clients  client.Config
	children []*child
	leader   *child
}

func startProcessCluster(t *testing.T, format func(dir string, nodes int) (Layout, error), files int) *processCluster {
	layout, err := format(t.TempDir(), 3)
	require.NoError(t, err)
	f := &processCluster{t: t, ctx: patient(t), paths: layout.Nodes}
	f.clients, err = client.LoadConfig(cmp.Or(layout.Admin, layout.Client))
	require.NoError(t, err)
	for _, path := range layout.Nodes {
		f.children = append(f.children, startChild(t, path, files))
	}
	require.NoError(t, dialAll(t, f.clients, 1)[0].Close(f.ctx))
	testkit.Await(t, "there is a leader", func() bool {
		status, err := client.Status(f.ctx, f.clients)
		if err == nil && status.Leader != 0 {
			f.leader = f.children[status.Leader-1]
		}
		return f.leader != nil
	})
	return f
}

func (f *processCluster) follower() *child {
	return f.children[int(f.leader.config.ID)%len(f.children)]
}

func (f *processCluster) status(c *child) (member client.MemberStatus) {
	testkit.Await(f.t, "the member answers", func() bool {
		status, err := client.Status(f.ctx, f.clients)
		if err == nil {
			member = status.Members[c.config.ID-1]
		}
		return err == nil && member.Role != client.Unreachable
	})
	return member
}

func (f *processCluster) awaitApplied(c *child, position client.Position) {
	testkit.Await(f.t, "the member has applied the position", func() bool { return f.status(c).AppliedPosition >= position })
}

func (f *processCluster) orderAll(text string) {
	for _, c := range f.children {
		c.order(text)
	}
}

func (f *processCluster) stop() {
	for _, c := range f.children {
		c.stop()
	}
}
