package locator_test

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/cluster/internal/testrig"
	"github.com/lockstep-rsm/lockstep/internal/environment"
	"github.com/lockstep-rsm/lockstep/internal/pki"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
	"github.com/lockstep-rsm/lockstep/internal/wire"
	"github.com/lockstep-rsm/lockstep/service"
)

func newEcho() service.ClusteredService { return testrig.Echo(0) }

// rig is a cluster on a network in memory, whose addresses a test may change between two starts of a node.
type rig struct {
	*testrig.Rig
	network *testkit.Network
	name    string
	dir     string
	// authority is nil without TLS.
	authority *pki.Authority
}

// newRig formats the nodes of the cluster "equities", and starts none.
func newRig(t *testing.T, nodes int, secure bool) *rig {
	network := testkit.NewMemoryNetwork(time.Millisecond)
	t.Cleanup(network.Close)
	return newRigOn(t, network, "equities", nodes, secure)
}

// another is a second cluster, of one node, on the same network.
func (r *rig) another(name string, secure bool) *rig {
	return newRigOn(r.T, r.network, name, 1, secure)
}

func newRigOn(t *testing.T, network *testkit.Network, name string, nodes int, secure bool) *rig {
	r := &rig{network: network, name: name, dir: t.TempDir()}
	r.Rig = testrig.OnNetwork(t, network, name, r.dir, nodes, testrig.Echo)
	if secure {
		var err error
		r.authority, err = pki.NewAuthority(filepath.Join(r.dir, "certs"), name)
		require.NoError(t, err)
	}
	for id, config := range r.Configs {
		own := config.Members[id-1]
		config.ClientAddress, config.PeerAddress, config.TLS = own.ClientAddress, own.PeerAddress, r.files(pki.MemberIdentity(name, id))
	}
	require.NoError(t, cluster.Format(r.Ctx, r.AllConfigs()...))
	return r
}

func (r *rig) configure(id cluster.MemberID) *cluster.Config {
	config := r.Configure(id, r.name, r.dir)
	config.TLS = r.files(pki.MemberIdentity(r.name, id))
	return config
}

func (r *rig) files(id pki.Identity) cluster.TLS {
	if r.authority == nil {
		return cluster.TLS{}
	}
	if !r.authority.Has(id) {
		_, err := r.authority.Issue(id, time.Hour)
		require.NoError(r.T, err)
	}
	return pki.FilesIn(filepath.Join(r.dir, "certs"), id)
}

// relocate changes only that member's own config.
func (r *rig) relocate(id cluster.MemberID) {
	r.Configs[id].ClientAddress, r.Configs[id].PeerAddress = r.NewAddress(id), r.NewAddress(id)
}

func (r *rig) address(id cluster.MemberID) string { return r.Configs[id].ClientAddress }

// as is the config of a principal that is named for its role, and knows one member.
func (r *rig) as(role pki.Role, seed cluster.MemberID) client.Config {
	config := r.Clients
	config.Addresses, config.TLS = []string{r.address(seed)}, r.files(pki.Identity{Cluster: r.name, Role: role, Name: string(role)})
	return config
}

func (r *rig) awaitLog(text string) {
	r.T.Helper()
	r.Await("the log says "+text, func() bool { return strings.Contains(r.Log.String(), text) })
}

// agreed waits until the running members have one view, from a leader that runs, with their present addresses.
func (r *rig) agreed() (view client.View) {
	r.T.Helper()
	r.Await("the members agree on a view", func() bool {
		var versions []uint64
		for id, node := range r.Nodes {
			view = node.View()
			leader := r.Nodes[view.Leader]
			if leader == nil || leader.Status().Role != client.Leader || leader.Status().Term != view.Term || view.Member(id).Address != r.address(id) {
				return false
			}
			versions = append(versions, view.Version)
		}
		return len(slices.Compact(versions)) == 1
	})
	return view
}

func (r *rig) locate(at cluster.MemberID, wish wire.ServerRequest) (location wire.ServerLocation) {
	r.T.Helper()
	require.NoError(r.T, client.Ask(r.Ctx, r.as(pki.Client, at), wire.KindServer, wish, &location))
	return location
}

func (r *rig) write(name, text string) string {
	path := filepath.Join(r.dir, name)
	require.NoError(r.T, os.WriteFile(path+".new", []byte(text), 0o600))
	require.NoError(r.T, os.Rename(path+".new", path))
	return path
}

func (r *rig) call(s *client.Session) {
	r.T.Helper()
	replies, err := s.Call(r.Ctx, []byte("ping"))
	require.NoError(r.T, err)
	require.Equal(r.T, [][]byte{[]byte("ping")}, replies)
}

func (r *rig) status(seed cluster.MemberID) client.ClusterStatus {
	r.T.Helper()
	status, err := client.Status(r.Ctx, r.as(pki.Client, seed))
	require.NoError(r.T, err)
	return status
}

// startBriefly is for a node that should not start, and may wait for what never comes.
func startBriefly(t *testing.T, config cluster.Config) error {
	ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
	defer cancel()
	config.Logger = slog.New(slog.DiscardHandler)
	network := testkit.NewMemoryNetwork(time.Millisecond)
	defer network.Close()
	env, host := environment.From(ctx), network.Host(config.ID)
	env.Listen, env.DialPeer = host.Listen, host.Dial
	node, err := cluster.Start(environment.With(ctx, env), config, newEcho)
	if err == nil {
		assert.NoError(t, node.Close())
	}
	return err
}
