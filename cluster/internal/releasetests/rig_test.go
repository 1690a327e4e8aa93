package releasetests

import (
	"archive/zip"
	"bytes"
	"compress/bzip2"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/cluster/internal/releasetests/ledger"
	"github.com/lockstep-rsm/lockstep/cluster/internal/testrig"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
	"github.com/lockstep-rsm/lockstep/service"
)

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

// rig is three nodes of this build, on a network in memory. Its time is real, since the archives' is later than a simulation's.
type rig struct{ *testrig.Rig }

// newRig is for the directories node-1 to node-3 in dir.
func newRig(t *testing.T, name, dir string) *rig {
	t.Helper()
	network := testkit.NewMemoryNetwork(0)
	t.Cleanup(network.Close)
	r := &rig{testrig.OnNetwork(t, network, name, dir, 3, func(cluster.MemberID) service.ClusteredService { return ledger.New() })}
	for _, config := range r.Configs {
		config.Streams.MaxAge = 100 * 365 * 24 * time.Hour // the most allowed; the events are from 2020
	}
	return r
}

func (r *rig) start() {
	r.T.Helper()
	r.StartAll()
	r.sync()
}

// sync waits until every member is ready, and has applied all that is committed.
func (r *rig) sync() {
	r.T.Helper()
	for _, node := range r.Nodes {
		r.Await("a member is ready", func() bool { return node.Status().Ready })
	}
	position := r.query(ledger.QueryState, new(ledger.State)).Position
	for _, node := range r.Nodes {
		require.NoError(r.T, node.WaitApplied(r.Ctx, position))
	}
}

func (r *rig) stop() {
	r.T.Helper()
	r.sync()
	r.Stop(r.Members()...)
}

func (r *rig) query(query string, into any) client.Answer {
	r.T.Helper()
	answer, err := ledger.Query(r.Ctx, r.Clients, query, into)
	require.NoError(r.T, err)
	return answer
}

// read prefers a member, unless that is 0.
func (r *rig) read(from client.MemberID) ledger.Contents {
	r.T.Helper()
	config := r.Clients
	config.Replica.Prefer = from
	contents, err := ledger.Read(r.Ctx, config)
	require.NoError(r.T, err)
	return contents
}

func (r *rig) dial(session client.SessionConfig) *client.Session {
	r.T.Helper()
	config := r.Clients
	config.Session = session
	return r.Dial(config)
}

// call returns a message's one reply, and does not ack it.
func (r *rig) call(s *client.Session, format string, args ...any) string {
	r.T.Helper()
	number, err := s.Send(r.Ctx, fmt.Appendf(nil, format, args...))
	require.NoError(r.T, err)
	reply, err := s.Receive(r.Ctx)
	require.NoError(r.T, err)
	require.Equal(r.T, number, reply.Cause)
	return string(reply.Payload)
}
