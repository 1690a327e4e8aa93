// Package testrig is the part of the test kit that needs package cluster. It runs nodes from configs that a test may
// change at will, addresses included. A test that needs only a healthy cluster with faults uses package clustertest.
package testrig

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/environment"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
	"github.com/lockstep-rsm/lockstep/service"
)

// Rig is some nodes in this process. They are closed when the test ends.
type Rig struct {
	T *testing.T
	// Ctx bounds every wait. A start takes its environment from it, so a test may replace it.
	Ctx context.Context
	// Log has the nodes' lines, down to debug level.
	Log     testkit.Log
	Configs map[cluster.MemberID]*cluster.Config
	// Nodes has the latest run of each member, until Stop.
	Nodes map[cluster.MemberID]*cluster.Node
	// Clients is an admin's config, if the cluster has TLS.
	Clients client.Config
	// Layout is set by FromInit.
	Layout cluster.Layout

	factory func(cluster.MemberID) service.ClusteredService
	// network is nil for real sockets.
	network *testkit.Network
	// starting keeps two starts from changing Nodes at once.
	starting sync.Mutex
}

func newRig(t *testing.T, factory func(cluster.MemberID) service.ClusteredService) *Rig {
	ctx, cancel := context.WithTimeout(t.Context(), 3*testkit.Patience)
	t.Cleanup(cancel)
	return &Rig{T: t, Ctx: ctx, factory: factory, Configs: map[cluster.MemberID]*cluster.Config{}, Nodes: map[cluster.MemberID]*cluster.Node{}}
}

// FromInit makes a cluster as "lockstep init" does, with cluster.Init or cluster.InitTLS, on real sockets. It starts no node.
func FromInit(t *testing.T, initialize func(string, int) (cluster.Layout, error), nodes int, factory func(cluster.MemberID) service.ClusteredService) *Rig {
	t.Helper()
	r := newRig(t, factory)
	var err error
	r.Layout, err = initialize(t.TempDir(), nodes)
	require.NoError(t, err)
	host, err := testkit.MoveToOwnLoopback(append([]string{r.Layout.Client, r.Layout.Admin}, r.Layout.Nodes...)...)
	require.NoError(t, err)
	for i, page := range r.Layout.Pages {
		r.Layout.Pages[i] = strings.Replace(page, "127.0.0.1", host, 1)
	}
	for _, path := range r.Layout.Nodes {
		config, err := cluster.LoadConfig(path)
		require.NoError(t, err)
		config.Logger = r.logger()
		r.Configs[config.ID] = &config
	}
	r.Clients, err = client.LoadConfig(r.Layout.Admin)
	require.NoError(t, err)
	return r
}

// OnNetwork writes the configs of a cluster on a network in memory, with the directories node-1 and so on in dir. It
// neither formats nor starts a node.
func OnNetwork(t *testing.T, network *testkit.Network, name, dir string, nodes int, factory func(cluster.MemberID) service.ClusteredService) *Rig {
	t.Helper()
	r := newRig(t, factory)
	r.network, r.Clients = network, client.Config{Cluster: name, Dial: network.Host(testkit.Clients).Dial}
	var members []cluster.Member
	for id := cluster.MemberID(1); int(id) <= nodes; id++ {
		members = append(members, cluster.Member{ID: id, ClientAddress: r.NewAddress(id), PeerAddress: r.NewAddress(id)})
	}
	for _, m := range members {
		r.Configure(m.ID, name, dir).Members = members
		r.Clients.Addresses = append(r.Clients.Addresses, m.ClientAddress)
	}
	return r
}

// Configure gives a member a new config, with no addresses.
func (r *Rig) Configure(id cluster.MemberID, name, dir string) *cluster.Config {
	r.Configs[id] = &cluster.Config{Cluster: name, ID: id, Dir: filepath.Join(dir, fmt.Sprint("node-", id)), Logger: r.logger()}
	return r.Configs[id]
}

func (r *Rig) logger() *slog.Logger {
	return slog.New(slog.NewMultiHandler(r.Log.Logger(slog.LevelDebug).Handler(), slog.NewTextHandler(r.T.Output(), nil)))
}

// NewAddress is for a rig from OnNetwork.
func (r *Rig) NewAddress(id cluster.MemberID) string {
	r.T.Helper()
	address, err := r.network.Reserve(id)
	require.NoError(r.T, err)
	return address
}

// Members lists those that have a config.
func (r *Rig) Members() []cluster.MemberID { return slices.Sorted(maps.Keys(r.Configs)) }

// AllConfigs returns copies, in the order of the members.
func (r *Rig) AllConfigs() (configs []cluster.Config) {
	for _, id := range r.Members() {
		configs = append(configs, *r.Configs[id])
	}
	return configs
}

// TryStart may run on another goroutine, while the test starts other members.
func (r *Rig) TryStart(id cluster.MemberID) error {
	ctx := r.Ctx
	if r.network != nil {
		env, host := environment.From(ctx), r.network.Host(id)
		env.Listen, env.DialPeer = host.Listen, host.Dial
		ctx = environment.With(ctx, env)
	}
	node, err := cluster.Start(ctx, *r.Configs[id], func() service.ClusteredService { return r.factory(id) })
	if err != nil {
		return err
	}
	r.T.Cleanup(func() { _ = node.Close() }) // Stop asks for the error
	r.starting.Lock()
	defer r.starting.Unlock()
	r.Nodes[id] = node
	return nil
}

// Start starts members, one after another.
func (r *Rig) Start(members ...cluster.MemberID) {
	r.T.Helper()
	for _, id := range members {
		require.NoError(r.T, r.TryStart(id))
	}
}

// StartAll also waits until every member is ready.
func (r *Rig) StartAll() {
	r.T.Helper()
	r.Start(r.Members()...)
	for _, node := range r.Nodes {
		r.Await("a member is ready", func() bool {
			require.NoError(r.T, node.Err())
			return node.Status().Ready
		})
	}
}

// Stop fails the test if a member had failed.
func (r *Rig) Stop(members ...cluster.MemberID) {
	r.T.Helper()
	for _, id := range members {
		require.NoError(r.T, r.Nodes[id].Close())
		delete(r.Nodes, id)
	}
}

// Await is testkit.Await.
func (r *Rig) Await(what string, condition func() bool) {
	r.T.Helper()
	testkit.Await(r.T, what, condition)
}

// Dial opens a session, which is abandoned when the test ends.
func (r *Rig) Dial(config client.Config) *client.Session {
	r.T.Helper()
	s, err := client.Dial(r.Ctx, config)
	require.NoError(r.T, err)
	r.T.Cleanup(s.Detach)
	return s
}

// Echo makes a service with no state, which answers each message with itself.
func Echo(cluster.MemberID) service.ClusteredService { return echo{} }

type echo struct{ service.Base }

func (echo) OnStart(service.Cluster, *service.Snapshot) error      { return nil }
func (echo) OnTakeSnapshot(io.Writer) error                        { return nil }
func (echo) OnSessionMessage(s *service.ClientSession, msg []byte) { s.Offer(msg) }
