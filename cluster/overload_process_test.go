//go:build unix

package cluster

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"strconv"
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
	"github.com/lockstep-rsm/lockstep/service"
)

// The tests of memory and descriptors run each node in a process of its own: this test binary, with the
// path of a config, and perhaps a limit on open files, in these variables.
const (
	childConfig = "LOCKSTEP_TEST_CHILD_CONFIG"
	childFiles  = "LOCKSTEP_TEST_CHILD_FILES"
)

func init() {
	if path := os.Getenv(childConfig); path != "" {
		if err := runChild(path); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		os.Exit(0)
	}
}

// runChild answers each line of its input with the bytes of memory in use, and stops at the end of it.
func runChild(path string) error {
	config, err := LoadConfig(path)
	if err != nil {
		return err
	}
	// So long that only overload, and no busy machine, causes an election.
	config.ElectionTimeout, config.SnapshotBytes = 2*time.Second, 1<<30
	env := config.environment(context.Background())
	if files, _ := strconv.Atoi(os.Getenv(childFiles)); files > 0 {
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
	for orders := bufio.NewScanner(os.Stdin); orders.Scan(); {
		var memory runtime.MemStats
		switch order := orders.Text(); order {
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
		fmt.Println(memory.HeapAlloc + memory.StackInuse)
	}
	return node.Close()
}

type child struct {
	t       *testing.T
	config  Config
	process *os.Process
	orders  io.Writer
	answers io.Reader
	stop    func()
}

func startChild(t *testing.T, path string, files int) *child {
	config, err := LoadConfig(path)
	require.NoError(t, err)
	command := exec.CommandContext(t.Context(), os.Args[0])
	command.Env = append(os.Environ(), childConfig+"="+path, fmt.Sprint(childFiles, "=", files))
	command.Stderr = t.Output()
	orders, err := command.StdinPipe()
	require.NoError(t, err)
	answers, err := command.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, command.Start())
	c := &child{t: t, config: config, process: command.Process, orders: orders, answers: answers}
	c.stop = sync.OnceFunc(func() { assert.NoError(t, orders.Close()); assert.NoError(t, command.Wait(), "member %d", config.ID) })
	t.Cleanup(func() { _ = command.Wait() }) // the end of the context has killed it
	c.order("start")
	return c
}

func (c *child) order(text string) (memory int) {
	_, err := fmt.Fprintln(c.orders, text)
	require.NoError(c.t, err)
	_, err = fmt.Fscanln(c.answers, &memory)
	require.NoError(c.t, err)
	return memory
}

// family is a cluster of children.
type family struct {
	t        *testing.T
	ctx      context.Context
	paths    []string
	clients  client.Config
	children []*child
	leader   *child
}

func startFamily(t *testing.T, format func(dir string, nodes int) (Layout, error), files int) *family {
	layout, err := format(t.TempDir(), 3)
	require.NoError(t, err)
	f := &family{t: t, ctx: patient(t), paths: layout.Nodes}
	f.clients, err = client.LoadConfig(cmp.Or(layout.Admin, layout.Client))
	require.NoError(t, err)
	for _, path := range layout.Nodes {
		f.children = append(f.children, startChild(t, path, files))
	}
	require.NoError(t, dialAll(t, f.clients, 1)[0].Close(f.ctx))
	eventually(t, "there is a leader", func() bool {
		status, err := client.Status(f.ctx, f.clients)
		if err == nil && status.Leader != 0 {
			f.leader = f.children[status.Leader-1]
		}
		return f.leader != nil
	})
	return f
}

func (f *family) follower() *child { return f.children[int(f.leader.config.ID)%len(f.children)] }

func (f *family) status(c *child) (member client.MemberStatus) {
	eventually(f.t, "the member answers", func() bool {
		status, err := client.Status(f.ctx, f.clients)
		if err == nil {
			member = status.Members[c.config.ID-1]
		}
		return err == nil && member.Role != client.Unreachable
	})
	return member
}

func (f *family) awaitApplied(c *child, position client.Position) {
	eventually(f.t, "the member has applied the position", func() bool { return f.status(c).AppliedPosition >= position })
}

func (f *family) orderAll(text string) {
	for _, c := range f.children {
		c.order(text)
	}
}

func (f *family) stop() {
	for _, c := range f.children {
		c.stop()
	}
}
