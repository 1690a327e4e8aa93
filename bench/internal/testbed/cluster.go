package testbed

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
	"github.com/lockstep-rsm/lockstep/service"
)

// Config describes a cluster. The nodes have default settings, but for those given here.
type Config struct {
	// Dir is where the cluster's own temporary directory is made.
	Dir   string
	Nodes int
	// TLS makes the cluster with cluster.InitTLS. Its clients are then an admin.
	TLS bool
	// InProcess runs Service in this process. Otherwise each child looks up ServiceName.
	InProcess   bool
	Service     func() service.ClusteredService
	ServiceName string

	// LinkDelay is added to each round trip between two members, half in each direction. Clients have none.
	LinkDelay time.Duration
	// Spin is set on the nodes and in ClientConfig.
	Spin             bool
	IgnoreDivergence bool
	SnapshotBytes    int64
	// Archive gives the nodes one, in the cluster's directory.
	Archive bool
	// BallastBytes of random state are added to the service's own.
	BallastBytes int64
	// Harm, if set, is what Process.Harm does.
	Harm Harm
	// Log, if set, gets what the nodes log. It must be safe for concurrent use.
	Log io.Writer
}

// Cluster is a running cluster. It is for one goroutine at a time.
type Cluster struct {
	config  Config
	dir     string
	files   cluster.Layout
	clients client.Config
	ctx     context.Context
	fail    context.CancelCauseFunc

	delayLines sync.WaitGroup

	// One of these is in use. Member i is at index i-1.
	processes []*Process
	nodes     []*cluster.Node
}

// Start returns once every node is ready. The context bounds the cluster's whole life.
func Start(ctx context.Context, config Config) (*Cluster, error) {
	if testkit.IsChild() {
		return nil, errors.New("this process was started as a node: call harness.ServeNode first in main or TestMain")
	}
	dir, err := os.MkdirTemp(config.Dir, "lockstep-bench-")
	if err != nil {
		return nil, err
	}
	c := &Cluster{config: config, dir: dir}
	c.ctx, c.fail = context.WithCancelCause(ctx)
	if err := c.start(); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

func (c *Cluster) start() (err error) {
	initialize := cluster.Init
	if c.config.TLS {
		initialize = cluster.InitTLS
	}
	if c.files, err = initialize(c.dir, c.config.Nodes); err != nil {
		return err
	}
	if _, err := testkit.MoveToOwnLoopback(append([]string{c.files.Client, c.files.Admin}, c.files.Nodes...)...); err != nil {
		return err
	}
	if c.clients, err = c.loadClientConfig(); err != nil {
		return err
	}
	if c.config.Archive {
		if err := c.addArchive(); err != nil {
			return err
		}
	}
	if c.config.LinkDelay > 0 {
		if err := c.startDelayLines(); err != nil {
			return err
		}
	}
	if c.config.InProcess {
		err = c.startInProcess()
	} else {
		c.processes = make([]*Process, c.config.Nodes)
		for id := 1; id <= c.config.Nodes && err == nil; id++ {
			err = c.Restart(client.MemberID(id), 0)
		}
	}
	if err == nil {
		_, err = c.Settle()
	}
	return err
}

// loadClientConfig sets spin in the file, since this package is also built against the release, whose client has no such field.
func (c *Cluster) loadClientConfig() (client.Config, error) {
	if c.config.Spin {
		text, err := os.ReadFile(c.files.Admin)
		if err == nil {
			err = os.WriteFile(c.files.Admin, append(text, "spin: true\n"...), 0o600)
		}
		if err != nil {
			return client.Config{}, err
		}
	}
	return client.LoadConfig(c.files.Admin)
}

func (c *Cluster) spec(id client.MemberID) nodeSpec {
	return nodeSpec{
		ConfigFile: c.files.Nodes[id-1], Service: c.config.ServiceName,
		SnapshotBytes: c.config.SnapshotBytes, BallastBytes: c.config.BallastBytes, Harm: c.config.Harm,
		Delayed: c.config.LinkDelay > 0, Spin: c.config.Spin, IgnoreDivergence: c.config.IgnoreDivergence,
	}
}

func (c *Cluster) startInProcess() error {
	logger := slog.New(slog.DiscardHandler)
	if c.config.Log != nil {
		logger = slog.New(slog.NewTextHandler(c.config.Log, nil))
	}
	for id := 1; id <= c.config.Nodes; id++ {
		node, err := c.spec(client.MemberID(id)).start(c.ctx, c.config.Service, logger)
		if err != nil {
			return fmt.Errorf("start node %d: %w", id, err)
		}
		c.nodes = append(c.nodes, node)
		go func() {
			<-node.Done()
			if node.Err() != nil {
				c.fail(fmt.Errorf("node %d stopped: %w", id, node.Err()))
			}
		}()
	}
	return nil
}

// Restart starts a new process for a member that has none. If timed is not 0, the process notes when
// its service gets the first message, and the one of that number.
func (c *Cluster) Restart(id client.MemberID, timed int64) error {
	spec := c.spec(id)
	spec.TimedMessages = timed
	p, err := startProcess(spec, c.config.Log, func(err error) { c.fail(fmt.Errorf("node %d %w", id, err)) })
	if err != nil {
		return fmt.Errorf("start node %d: %w", id, err)
	}
	c.processes[id-1] = p
	return nil
}

// Context ends when a node stops by itself, with the node's last words as its cause.
func (c *Cluster) Context() context.Context { return c.ctx }

// Fail ends the context, and with it every wait on the cluster. Any goroutine may call it.
func (c *Cluster) Fail(cause error) { c.fail(cause) }

// ClientConfig reaches the cluster.
func (c *Cluster) ClientConfig() client.Config { return c.clients }

// Processes holds member i at index i-1. It is empty if the nodes run in this process.
func (c *Cluster) Processes() []*Process { return slices.Clone(c.processes) }

// DiskBytes is the size of a member's files.
func (c *Cluster) DiskBytes(id client.MemberID) (total int64, err error) {
	config, err := cluster.LoadConfig(c.files.Nodes[id-1])
	if err != nil {
		return 0, err
	}
	err = filepath.WalkDir(config.Dir, func(_ string, entry fs.DirEntry, err error) error {
		var info fs.FileInfo
		if err == nil && entry.Type().IsRegular() {
			info, err = entry.Info()
			if err == nil {
				total += info.Size()
			}
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil // the node has just removed it
		}
		return err
	})
	return total, err
}

// Close ends the nodes and removes their data.
func (c *Cluster) Close() error {
	c.fail(nil)
	errs := make([]error, len(c.nodes))
	var closing sync.WaitGroup
	for i, node := range c.nodes {
		closing.Go(func() { errs[i] = node.Close() })
	}
	for _, p := range c.processes {
		if p != nil {
			closing.Go(p.Kill)
		}
	}
	closing.Wait()
	c.delayLines.Wait()
	return errors.Join(append(errs, os.RemoveAll(c.dir))...)
}
