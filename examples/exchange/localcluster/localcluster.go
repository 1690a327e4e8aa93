// Package localcluster runs three exchange nodes as child processes, so that they can really be killed.
package localcluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
)

// Nodes is the size of the cluster.
const Nodes = 3

const (
	pollInterval = 10 * time.Millisecond
	patience     = time.Minute
)

// Cluster is the running nodes. It is for one goroutine.
type Cluster struct {
	config client.Config
	nodes  []*node // member id - 1
}

// Run starts the nodes in a temporary directory, each as this executable with "node --config FILE",
// calls use, and then ends the nodes and removes the directory, whatever has happened.
//
// A node that ends by itself cancels use's context, and Run's error holds what that node wrote.
func Run(ctx context.Context, use func(context.Context, *Cluster) error) (err error) {
	dir, err := os.MkdirTemp("", "exchange-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()

	layout, err := cluster.Init(dir, Nodes)
	if err != nil {
		return err
	}
	config, err := client.LoadConfig(layout.Client)
	if err != nil {
		return err
	}

	c := &Cluster{config: config}
	ctx, fail := context.WithCancelCause(ctx)
	defer func() {
		for _, n := range c.nodes {
			n.kill()
		}
		if cause := context.Cause(ctx); !errors.Is(err, cause) {
			err = cmp.Or(cause, err)
		}
		fail(nil)
	}()
	for i, path := range layout.Nodes {
		n := &node{id: i + 1, config: path, output: filepath.Join(dir, fmt.Sprintf("node-%d.out", i+1)), fail: fail}
		if err := n.start(); err != nil {
			return err
		}
		c.nodes = append(c.nodes, n)
	}
	return use(ctx, c)
}

// ClientConfig returns what a client needs to dial the cluster.
func (c *Cluster) ClientConfig() client.Config { return c.config }

// Leader waits until every node is up and one of them leads, and returns that one.
func (c *Cluster) Leader(ctx context.Context) (cluster.MemberID, error) {
	status, err := c.await(ctx, "a leader and two followers", func(status client.ClusterStatus) bool {
		return status.Leader != 0 && count(status, func(m client.MemberStatus) bool {
			return m.ID != status.Leader && m.Role == client.Follower
		}) == Nodes-1
	})
	return status.Leader, err
}

// KillAndRestart sends a node SIGKILL, waits until it is dead, and starts it again on the same files.
func (c *Cluster) KillAndRestart(id cluster.MemberID) error {
	n := c.nodes[id-1]
	n.kill()
	return n.start()
}

// CompareImages has every node write an image at one position, and returns one member's status if
// all the images are identical.
func (c *Cluster) CompareImages(ctx context.Context) (client.MemberStatus, error) {
	// A node that is far behind may be sent the leader's image, and a copy would prove nothing.
	if _, err := c.await(ctx, "every node to catch up", func(status client.ClusterStatus) bool {
		return count(status, func(m client.MemberStatus) bool {
			return m.Role != client.Unreachable && m.AppliedPosition == status.Members[0].AppliedPosition
		}) == Nodes
	}); err != nil {
		return client.MemberStatus{}, err
	}

	bounded, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	position, err := client.Snapshot(bounded, c.config)
	if err != nil {
		return client.MemberStatus{}, fmt.Errorf("take a snapshot: %w", err)
	}
	status, err := c.await(ctx, "every node's image", func(status client.ClusterStatus) bool {
		return count(status, func(m client.MemberStatus) bool {
			return m.ImagePosition >= position && m.ImagePosition == status.Members[0].ImagePosition
		}) == Nodes
	})
	if err != nil {
		return client.MemberStatus{}, err
	}
	return status.Members[0], checkIdentical(status.Members)
}

func checkIdentical(members []client.MemberStatus) error {
	first := members[0]
	for _, m := range members {
		if m.ImageDigest == "" || m.ImageDigest != first.ImageDigest {
			return fmt.Errorf("the replicas differ at position %d: node %d has image %q, node %d has %q",
				first.ImagePosition, first.ID, first.ImageDigest, m.ID, m.ImageDigest)
		}
	}
	return nil
}

func (c *Cluster) await(ctx context.Context, what string, done func(client.ClusterStatus) bool) (client.ClusterStatus, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	var last any = "none"
	for {
		status, err := client.Status(ctx, c.config)
		switch {
		case err == nil && done(status):
			return status, nil
		case ctx.Err() != nil:
			return status, fmt.Errorf("wait for %s: %w (last status: %+v)", what, ctx.Err(), last)
		case err != nil:
			last = err
		default:
			last = status
		}
		time.Sleep(pollInterval)
	}
}

func count(status client.ClusterStatus, matches func(client.MemberStatus) bool) (n int) {
	for _, m := range status.Members {
		if matches(m) {
			n++
		}
	}
	return n
}
