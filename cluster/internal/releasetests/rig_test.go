package releasetests

import (
	"archive/zip"
	"bytes"
	"compress/bzip2"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/cluster/internal/releasetests/ledger"
)

const patience = time.Minute

// fixture is an unpacked archive, and the record of one of the three things in it.
type fixture struct {
	ledger.Record
	root, name string
}

// eachFixture runs a parallel subtest for each name in each release's archive, on a copy of its own.
func eachFixture(t *testing.T, names []string, test func(*testing.T, fixture)) {
	archives, err := filepath.Glob("testdata/*.zip.bz2")
	require.NoError(t, err)
	require.NotEmpty(t, archives)
	for _, path := range archives {
		archive := openArchive(t, path)
		for _, name := range names {
			t.Run(filepath.Base(path)+"/"+name, func(t *testing.T) {
				t.Parallel()
				f := fixture{root: t.TempDir(), name: name}
				require.NoError(t, os.CopyFS(f.root, archive))
				for _, file := range archive.File {
					require.NoError(t, os.Chmod(f.path(file.Name), file.Mode().Perm()))
				}
				text, err := os.ReadFile(f.path(name + ".json"))
				require.NoError(t, err)
				require.NoError(t, json.Unmarshal(text, &f.Record))
				test(t, f)
			})
		}
	}
}

func openArchive(t *testing.T, path string) *zip.Reader {
	file, err := os.Open(path)
	require.NoError(t, err)
	defer file.Close()
	plain, err := io.ReadAll(bzip2.NewReader(file))
	require.NoError(t, err)
	archive, err := zip.NewReader(bytes.NewReader(plain), int64(len(plain)))
	require.NoError(t, err)
	return archive
}

func (f fixture) path(name string) string { return filepath.Join(f.root, name) }

// rig is three nodes of this build on free loopback ports.
type rig struct {
	t       *testing.T
	ctx     context.Context
	configs []cluster.Config
	clients client.Config
	nodes   []*cluster.Node
}

// newRig is for the directories node-1 to node-3 in dir.
func newRig(t *testing.T, name, dir string) *rig {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 3*patience)
	t.Cleanup(cancel)
	r := &rig{t: t, ctx: ctx, clients: client.Config{Cluster: name}}
	members := freeMembers(t)
	for _, m := range members {
		r.configs = append(r.configs, cluster.Config{
			Cluster: name, ID: m.ID, Dir: filepath.Join(dir, fmt.Sprintf("node-%d", m.ID)), Members: members,
			Streams: cluster.Streams{MaxAge: 100 * 365 * 24 * time.Hour}, // the most allowed; the events are from 2020
			Logger:  slog.New(slog.NewTextHandler(t.Output(), nil)),
		})
		r.clients.Addresses = append(r.clients.Addresses, m.ClientAddress)
	}
	return r
}

// freeMembers uses a loopback address of the cluster's own where the system has those, so that no other test takes a port
// while its node is down.
func freeMembers(t *testing.T) []cluster.Member {
	host := "127.0.0.1"
	if runtime.GOOS == "linux" {
		host = fmt.Sprintf("127.84.%d.%d", rand.N(256), 1+rand.N(254))
	}
	members := []cluster.Member{{ID: 1}, {ID: 2}, {ID: 3}}
	for i := range members {
		for _, address := range []*string{&members[i].ClientAddress, &members[i].PeerAddress} {
			listener, err := net.Listen("tcp", host+":0")
			require.NoError(t, err)
			defer listener.Close()
			*address = listener.Addr().String()
		}
	}
	return members
}

func (r *rig) start() {
	r.t.Helper()
	r.nodes = nil
	for _, config := range r.configs {
		node, err := cluster.Start(r.ctx, config, ledger.New)
		require.NoError(r.t, err)
		r.t.Cleanup(func() { _ = node.Close() }) // stop asks for the error
		r.nodes = append(r.nodes, node)
	}
	r.sync()
}

// sync waits until every member is ready, and has applied all that is committed.
func (r *rig) sync() {
	r.t.Helper()
	for _, node := range r.nodes {
		r.await("a member is ready", func() bool { return node.Status().Ready })
	}
	position := r.query(ledger.QueryState, new(ledger.State)).Position
	for _, node := range r.nodes {
		require.NoError(r.t, node.WaitApplied(r.ctx, position))
	}
}

func (r *rig) stop() {
	r.t.Helper()
	r.sync()
	for _, node := range r.nodes {
		require.NoError(r.t, node.Close())
	}
}

func (r *rig) await(what string, condition func() bool) {
	r.t.Helper()
	for deadline := time.Now().Add(patience); !condition(); time.Sleep(20 * time.Millisecond) {
		for _, node := range r.nodes {
			require.NoError(r.t, node.Err())
		}
		require.True(r.t, time.Now().Before(deadline), "gave up waiting until %s", what)
	}
}

func (r *rig) query(query string, into any) client.Answer {
	r.t.Helper()
	answer, err := ledger.Query(r.ctx, r.clients, query, into)
	require.NoError(r.t, err)
	return answer
}

// read prefers a member, unless that is 0.
func (r *rig) read(from client.MemberID) ledger.Contents {
	r.t.Helper()
	config := r.clients
	config.Replica.Prefer = from
	contents, err := ledger.Read(r.ctx, config)
	require.NoError(r.t, err)
	return contents
}

func (r *rig) dial(session client.SessionConfig) *client.Session {
	r.t.Helper()
	config := r.clients
	config.Session = session
	s, err := client.Dial(r.ctx, config)
	require.NoError(r.t, err)
	r.t.Cleanup(s.Detach)
	return s
}

// call returns a message's one reply, and does not ack it.
func (r *rig) call(s *client.Session, format string, args ...any) string {
	r.t.Helper()
	number, err := s.Send(r.ctx, fmt.Appendf(nil, format, args...))
	require.NoError(r.t, err)
	reply, err := s.Receive(r.ctx)
	require.NoError(r.t, err)
	require.Equal(r.t, number, reply.Cause)
	return string(reply.Payload)
}
