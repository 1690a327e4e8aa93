package locator_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/pki"
	"github.com/lockstep-rsm/lockstep/internal/wire"
	"github.com/lockstep-rsm/lockstep/service"
)

const patience = time.Minute

type echo struct{ service.Base }

func (echo) OnStart(service.Cluster, *service.Snapshot) error      { return nil }
func (echo) OnTakeSnapshot(io.Writer) error                        { return nil }
func (echo) OnSessionMessage(s *service.ClientSession, msg []byte) { s.Offer(msg) }

func newEcho() service.ClusteredService { return echo{} }

type transcript struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (l *transcript) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *transcript) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

// rig is a cluster on ports of its own, which a test may change between two starts of a node.
type rig struct {
	*testing.T
	ctx     context.Context
	name    string
	dir     string
	log     transcript
	configs map[cluster.MemberID]*cluster.Config
	nodes   map[cluster.MemberID]*cluster.Node
	// authority is nil without TLS.
	authority *pki.Authority
}

var handedOut sync.Map

// freeAddress is below the ports of outgoing connections, and those that cluster.Init takes.
func freeAddress(t *testing.T) string {
	for range 500 {
		address := fmt.Sprint("127.0.0.1:", 10000+rand.N(9000))
		if _, taken := handedOut.LoadOrStore(address, true); taken {
			continue
		}
		if listener, err := net.Listen("tcp", address); err == nil {
			require.NoError(t, listener.Close())
			return address
		}
	}
	require.FailNow(t, "no free port")
	return ""
}

// newRig formats the nodes, and starts none.
func newRig(t *testing.T, name string, nodes int, secure bool) *rig {
	ctx, cancel := context.WithTimeout(t.Context(), 2*patience)
	r := &rig{T: t, ctx: ctx, name: name, dir: t.TempDir(), configs: map[cluster.MemberID]*cluster.Config{}, nodes: map[cluster.MemberID]*cluster.Node{}}
	t.Cleanup(func() {
		cancel()
		for id := range r.nodes {
			r.stop(id)
		}
		if t.Failed() {
			t.Log(r.log.String())
		}
	})
	if secure {
		var err error
		r.authority, err = pki.NewAuthority(filepath.Join(r.dir, "certs"), name)
		require.NoError(t, err)
	}
	var members []cluster.Member
	for id := range cluster.MemberID(nodes) {
		members = append(members, cluster.Member{ID: id + 1, ClientAddress: freeAddress(t), PeerAddress: freeAddress(t)})
	}
	var configs []cluster.Config
	for _, m := range members {
		config := r.configure(m.ID)
		config.Members, config.ClientAddress, config.PeerAddress = members, m.ClientAddress, m.PeerAddress
		configs = append(configs, *config)
	}
	require.NoError(t, cluster.Format(ctx, configs...))
	return r
}

func (r *rig) configure(id cluster.MemberID) *cluster.Config {
	r.configs[id] = &cluster.Config{
		Cluster: r.name, ID: id, Dir: filepath.Join(r.dir, fmt.Sprint("node-", id)), TLS: r.files(pki.MemberIdentity(r.name, id)),
		Logger: slog.New(slog.NewTextHandler(&r.log, nil)),
	}
	return r.configs[id]
}

func (r *rig) files(id pki.Identity) cluster.TLS {
	if r.authority == nil {
		return cluster.TLS{}
	}
	if !r.authority.Has(id) {
		_, err := r.authority.Issue(id, time.Hour)
		require.NoError(r, err)
	}
	return pki.FilesIn(filepath.Join(r.dir, "certs"), id)
}

func (r *rig) start(members ...cluster.MemberID) {
	r.Helper()
	for _, id := range members {
		node, err := cluster.Start(r.ctx, *r.configs[id], newEcho)
		require.NoError(r, err)
		r.nodes[id] = node
	}
}

func (r *rig) stop(members ...cluster.MemberID) {
	for _, id := range members {
		assert.NoError(r, r.nodes[id].Close())
		delete(r.nodes, id)
	}
}

// relocate changes only that member's own config.
func (r *rig) relocate(id cluster.MemberID) {
	r.configs[id].ClientAddress, r.configs[id].PeerAddress = freeAddress(r.T), freeAddress(r.T)
}

func (r *rig) address(id cluster.MemberID) string { return r.configs[id].ClientAddress }

// as is the config of a principal that is named for its role, and knows one member.
func (r *rig) as(role pki.Role, seed cluster.MemberID) client.Config {
	return client.Config{Cluster: r.name, Addresses: []string{r.address(seed)}, TLS: r.files(pki.Identity{Cluster: r.name, Role: role, Name: string(role)})}
}

func (r *rig) await(what string, condition func() bool) {
	r.Helper()
	for deadline := time.Now().Add(patience); !condition(); time.Sleep(20 * time.Millisecond) {
		require.True(r, time.Now().Before(deadline), "gave up waiting until %s", what)
	}
}

func (r *rig) awaitLog(text string) {
	r.Helper()
	r.await("the log says "+text, func() bool { return strings.Contains(r.log.String(), text) })
}

// agreed waits until the running members have one view, from a leader that runs, with their present addresses.
func (r *rig) agreed() (view client.View) {
	r.Helper()
	r.await("the members agree on a view", func() bool {
		var versions []uint64
		for id, node := range r.nodes {
			view = node.View()
			leader := r.nodes[view.Leader]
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
	r.Helper()
	require.NoError(r, client.Ask(r.ctx, r.as(pki.Client, at), wire.KindServer, wish, &location))
	return location
}

func (r *rig) write(name, text string) string {
	path := filepath.Join(r.dir, name)
	require.NoError(r, os.WriteFile(path+".new", []byte(text), 0o600))
	require.NoError(r, os.Rename(path+".new", path))
	return path
}

func (r *rig) dial(config client.Config) *client.Session {
	r.Helper()
	s, err := client.Dial(r.ctx, config)
	require.NoError(r, err)
	r.Cleanup(func() { _ = s.Close(r.ctx) })
	return s
}

func (r *rig) call(s *client.Session) {
	r.Helper()
	replies, err := s.Call(r.ctx, []byte("ping"))
	require.NoError(r, err)
	require.Equal(r, [][]byte{[]byte("ping")}, replies)
}

func (r *rig) status(seed cluster.MemberID) client.ClusterStatus {
	r.Helper()
	status, err := client.Status(r.ctx, r.as(pki.Client, seed))
	require.NoError(r, err)
	return status
}

// startBriefly is for a node that should not start, and may wait for what never comes.
func startBriefly(t *testing.T, config cluster.Config) error {
	ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
	defer cancel()
	config.Logger = slog.New(slog.DiscardHandler)
	node, err := cluster.Start(ctx, config, newEcho)
	if err == nil {
		assert.NoError(t, node.Close())
	}
	return err
}
