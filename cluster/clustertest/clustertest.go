// Package clustertest runs a real cluster inside a test: real Raft, loopback TCP and files, in one
// process, with nodes that can be stopped, restarted, partitioned, added and replaced.
//
// Call a Cluster's methods from the test's goroutine. They fail the test instead of returning errors,
// and everything is cleaned up when the test ends.
//
// With [Options].Simulate, the same cluster runs on a network and a disk in memory. Under testing/synctest its time
// is simulated too, so a test that waits for an election, a session's timeout or a timer takes milliseconds:
//
//	synctest.Test(t, func(t *testing.T) {
//		c := clustertest.Start(t, newService, clustertest.Options{Simulate: true})
//		session := c.Dial()
//		c.Stop(c.Leader())
//		time.Sleep(time.Minute) // returns at once
//		...
//	})
//
// The package's example_test.go has such a test in full.
package clustertest

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"maps"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/environment"
	"github.com/lockstep-rsm/lockstep/internal/pki"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
	"github.com/lockstep-rsm/lockstep/service"
)

const (
	// patience bounds every wait, generously, so that a busy machine does not fail a test.
	patience     = time.Minute
	pollInterval = 2 * time.Millisecond
	// simulatedLatency is the longest that a packet takes. Nothing else takes any simulated time.
	simulatedLatency = time.Millisecond
)

// Options adjust a cluster. The zero value gives three nodes with default settings.
type Options struct {
	// Nodes is the number of founders. The default is 3.
	Nodes int
	// TLS turns on TLS and authentication. ClientConfig and Dial are then those of an admin named "admin";
	// see ConfigAs and DialAs for other principals.
	TLS bool
	// Simulate puts the network and the data directories in memory, so that the cluster can run within synctest.Test.
	// Clients reach it only with ClientConfig or ConfigAs, whose Dial they must keep, and must be closed by the end of
	// the test. A packet takes up to a millisecond, and Config.Spin is ignored. A hook that is to be held up must wait
	// on a channel, since simulated time stands still while a goroutine waits for a mutex.
	Simulate bool
	// Configure may change a node's settings, but not its addresses. It is called before each start.
	Configure func(*cluster.Config)
}

// Cluster is a running test cluster. Its members are numbered from 1.
type Cluster struct {
	t       testing.TB
	factory func(cluster.MemberID) service.ClusteredService
	options Options
	dir     string
	name    string
	network *testkit.Network
	clients client.Shared
	// disk is nil unless the cluster is simulated.
	disk vfs.FS
	// isolated is one side of the partition, and heal ends that.
	isolated []cluster.MemberID
	heal     func()
	members  []cluster.Member
	lastID   cluster.MemberID
	nodes    map[cluster.MemberID]*cluster.Node
	// launches each wait for a start, which the end of the test's context cuts short.
	launches []func() error

	// These are zero without TLS.
	authority *pki.Authority
	admin     client.TLS
}

// Start formats and starts a cluster.
func Start(t testing.TB, factory func() service.ClusteredService, options Options) *Cluster {
	t.Helper()
	return StartEach(t, func(cluster.MemberID) service.ClusteredService { return factory() }, options)
}

// StartEach is Start for a test that looks into, or holds up, the services of particular members.
func StartEach(t testing.TB, factory func(cluster.MemberID) service.ClusteredService, options Options) *Cluster {
	t.Helper()
	c := &Cluster{
		t: t, factory: factory, options: options, dir: t.TempDir(), name: "test-" + rand.Text()[:8],
		heal: func() {}, nodes: map[cluster.MemberID]*cluster.Node{},
	}
	if options.Simulate {
		c.network, c.disk = testkit.NewMemoryNetwork(simulatedLatency), vfs.NewMem()
	} else {
		c.network = testkit.NewTCPNetwork()
	}
	t.Cleanup(c.network.Close)
	t.Cleanup(func() {
		for _, wait := range c.launches {
			_ = wait() // the test has had the error, or has not wanted it
		}
		c.Stop(c.Running()...)
	})
	if options.TLS {
		c.secure()
	}
	for range cmp.Or(options.Nodes, 3) {
		c.Reserve()
	}
	var configs []cluster.Config
	for _, id := range c.Members() {
		configs = append(configs, c.config(id))
	}
	c.must(cluster.Format(environment.With(t.Context(), c.environment()), configs...), "formatting")
	c.Restart(c.Members()...)
	return c
}

func (c *Cluster) must(err error, doing string, args ...any) {
	c.t.Helper()
	if err != nil {
		c.t.Fatalf("clustertest: %s: %v", fmt.Sprintf(doing, args...), err)
	}
}

func (c *Cluster) config(id cluster.MemberID) cluster.Config {
	config := cluster.Config{
		Cluster: c.ClientConfig().Cluster, ID: id, Dir: c.Dir(id), Members: slices.Clone(c.members),
		TLS:    c.files(pki.MemberIdentity(c.name, id)),
		Logger: slog.New(slog.NewTextHandler(c.t.Output(), nil)),
	}
	if c.options.Configure != nil {
		c.options.Configure(&config)
	}
	if c.options.Simulate {
		config.Spin = false // it would keep simulated time from moving
	}
	return config
}

// environment keeps a disk that one of Lockstep's own tests has put in the test's context.
func (c *Cluster) environment() environment.Environment {
	ctx := c.t.Context()
	env := environment.From(ctx)
	if c.disk != nil && !environment.In(ctx) {
		env.FS = c.disk
	}
	return env
}

// Members lists every member.
func (c *Cluster) Members() (members []cluster.MemberID) {
	for _, m := range c.members {
		members = append(members, m.ID)
	}
	return members
}

// Running lists the members that have been started, and not stopped or waited for since.
func (c *Cluster) Running() []cluster.MemberID { return slices.Sorted(maps.Keys(c.nodes)) }

// Dir is a member's data directory. That of a simulated cluster is not on the machine's disk.
func (c *Cluster) Dir(id cluster.MemberID) string {
	return filepath.Join(c.dir, fmt.Sprint("node-", id))
}

// Node returns a running member.
func (c *Cluster) Node(id cluster.MemberID) *cluster.Node {
	c.t.Helper()
	if c.nodes[id] == nil {
		c.t.Fatalf("clustertest: member %d is not running", id)
	}
	return c.nodes[id]
}

// ClientConfig reaches the cluster. Its addresses are in the order of the members, and stay the same
// across restarts.
func (c *Cluster) ClientConfig() client.Config {
	config := client.Config{Cluster: c.name, TLS: c.admin, Shared: &c.clients}
	if c.options.Simulate {
		config.Dial = c.network.Host(testkit.Clients).Dial
	}
	for _, m := range c.members {
		config.Addresses = append(config.Addresses, m.ClientAddress)
	}
	return config
}

// Dial opens a session, which is abandoned when the test ends.
func (c *Cluster) Dial() *client.Session {
	c.t.Helper()
	return c.dial(c.ClientConfig())
}

func (c *Cluster) dial(config client.Config) *client.Session {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(c.t.Context(), patience)
	defer cancel()
	session, err := client.Dial(ctx, config)
	c.must(err, "opening a session")
	c.t.Cleanup(func() { _ = session.Close(ctx) })
	return session
}

// Stop stops members, one after another. A member that had failed fails the test.
func (c *Cluster) Stop(members ...cluster.MemberID) {
	c.t.Helper()
	for _, id := range members {
		if node := c.nodes[id]; node != nil {
			delete(c.nodes, id)
			if err := node.Close(); err != nil {
				c.t.Errorf("clustertest: member %d failed: %v", id, err)
			}
		}
	}
}

// Restart stops those of the members that run, and then starts them all on their directories.
func (c *Cluster) Restart(members ...cluster.MemberID) {
	c.t.Helper()
	c.Stop(members...)
	for _, id := range members {
		c.must(c.TryRestart(id), "starting member %d", id)
	}
}

// TryRestart is Restart for a member that may fail to start.
func (c *Cluster) TryRestart(id cluster.MemberID) error {
	c.t.Helper()
	c.Stop(id)
	return c.Launch(id)()
}

// Wait waits for a member to stop by itself, and returns its failure, if any.
func (c *Cluster) Wait(id cluster.MemberID) error {
	c.t.Helper()
	node := c.Node(id)
	select {
	case <-node.Done():
	case <-time.After(patience):
		c.t.Fatalf("clustertest: member %d did not stop within %v", id, patience)
	}
	delete(c.nodes, id)
	return node.Err()
}

// Partition cuts the given members off from the others, in place of any earlier partition. Clients
// still reach every member. Connections across it are reset and refused, so a leader that is cut off is replaced at once.
func (c *Cluster) Partition(members ...cluster.MemberID) {
	isolated, healEarlier := slices.Clone(members), c.heal
	c.isolated, c.heal = isolated, c.network.Impose(testkit.Rule{Refuse: true, Match: func(l testkit.Link) bool {
		return l.From != testkit.Clients && slices.Contains(isolated, l.From) != slices.Contains(isolated, l.To)
	}})
	healEarlier()
}

// Heal ends the partition.
func (c *Cluster) Heal() { c.Partition() }

func (c *Cluster) connected(a, b cluster.MemberID) bool {
	return slices.Contains(c.isolated, a) == slices.Contains(c.isolated, b)
}

// Leader waits until a majority follows one member, whose service is ready, and returns that member.
func (c *Cluster) Leader() cluster.MemberID {
	c.t.Helper()
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(pollInterval) {
		for id, node := range c.nodes {
			if s := node.Status(); s.Role == client.Leader && (s.Ready || s.SuspendedFor != "") && c.hasMajority(s) {
				return id
			}
		}
	}
	c.t.Fatalf("clustertest: no leader within %v", patience)
	return 0
}

func (c *Cluster) hasMajority(leader client.MemberStatus) bool {
	followers, voters := 0, c.nodes[leader.ID].Voters()
	for id, node := range c.nodes {
		if slices.Contains(voters, id) && c.connected(id, leader.ID) && node.Status().Term == leader.Term {
			followers++
		}
	}
	return followers > len(voters)/2
}

// Sync waits until every running member that can reach the leader has applied all that the leader has
// committed, and returns that position.
func (c *Cluster) Sync() client.Position {
	c.t.Helper()
	leader := c.Leader()
	position := c.nodes[leader].Status().CommitPosition
	ctx, cancel := context.WithTimeout(c.t.Context(), patience)
	defer cancel()
	for id, node := range c.nodes {
		if c.connected(id, leader) {
			c.must(node.WaitApplied(ctx, position), "waiting for member %d to apply position %d", id, position)
		}
	}
	return position
}
