package cluster

import (
	"context"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	pb "github.com/lni/dragonboat/v4/raftpb"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/datadir"
	"github.com/lockstep-rsm/lockstep/internal/environment"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
	"github.com/lockstep-rsm/lockstep/log"
	"github.com/lockstep-rsm/lockstep/snapshot"
)

const holderRole = "holder of a directory"

func init() {
	if parent := testkit.ParentOf(holderRole); parent != nil {
		testkit.ExitWith(holdDirectory(parent))
	}
}

// holdDirectory runs a node until its parent has gone.
func holdDirectory(parent *testkit.Parent) error {
	var dir string
	if err := parent.Receive(&dir); err != nil {
		return err
	}
	if _, err := Start(context.Background(), Config{Dir: dir}, newEcho); err != nil {
		return err
	}
	// Closing any handle of a file drops a process's POSIX locks on it.
	if _, err := os.ReadFile(filepath.Join(dir, datadir.StoreDir, "LOCK")); err != nil {
		return err
	}
	if err := parent.Send("started"); err != nil {
		return err
	}
	return parent.Receive(new(string))
}

func TestOneDirectoryServesOneProcess(t *testing.T) {
	t.Parallel()
	config := Config{Dir: t.TempDir()}
	child, err := testkit.StartProcess(testkit.ProcessConfig{Role: holderRole})
	require.NoError(t, err)
	defer child.Kill()
	require.NoError(t, child.Send(config.Dir))
	require.NoError(t, child.Receive(new(string), 0))

	for _, err := range []error{startError(t, config), Format(t.Context(), config)} {
		require.ErrorContains(t, err, config.Dir)
		require.ErrorContains(t, err, "stop that one, or give this node a directory of its own")
	}

	child.Kill()
	startEcho(t, config)
	alias := filepath.Join(t.TempDir(), "alias")
	require.NoError(t, os.Symlink(config.Dir, alias))
	require.ErrorContains(t, startError(t, Config{Dir: alias}), "another node in this one")
}

// Segments and tails, Raft's snapshot and the store have such tests in their own packages.
func TestWhatANewerBuildWroteStopsTheNode(t *testing.T) {
	t.Parallel()
	for want, write := range map[string]func(*testing.T, *datadir.Dir, *log.Log){
		`data has format version 2, and this build reads version 1\nnext step: run a newer build`: func(t *testing.T, d *datadir.Dir, _ *log.Log) {
			d.Identity.Format++
			require.NoError(t, d.Store.Put(datadir.IdentityKey, d.Identity))
		},
		`0001.image: .* format version 2, and this build reads version 1\nnext step: run a newer build`: func(t *testing.T, d *datadir.Dir, _ *log.Log) {
			images, err := snapshot.Open(snapshot.Options{FS: d.Layout.FS, Dir: d.Layout.Path(datadir.ImageDir), Catalog: d.Store, Logger: d.Logger})
			require.NoError(t, err)
			require.NoError(t, images.Save(1, func(w io.Writer) error { _, err := io.WriteString(w, "LSIMAGE\x02"); return err }))
		},
		`log entry \d+ cannot be applied; was it written by a newer build`: func(t *testing.T, _ *datadir.Dir, l *log.Log) {
			_, last := l.Range()
			entry := log.Entry{Index: last + 1, Term: l.State().Term, Type: uint8(pb.EncodedEntry), Key: 1, ClientID: 1, Data: []byte("\x00....NEW2....")}
			require.NoError(t, l.Append(log.Step{State: l.State(), Entries: []log.Entry{entry}}))
		},
	} {
		config := Config{Dir: filepath.Join(t.TempDir(), "data")}
		node := startEcho(t, config)
		require.NoError(t, node.WaitApplied(t.Context(), 3))
		require.NoError(t, node.Close())
		d, err := datadir.Open(config.withDefaults().dirOptions(environment.From(t.Context())))
		require.NoError(t, err)
		l, err := d.OpenLog()
		require.NoError(t, err)
		write(t, d, l)
		require.NoError(t, l.Close())
		require.NoError(t, d.Close())

		node, err = Start(t.Context(), config, newEcho)
		if err == nil {
			<-node.Done()
			err = node.Err()
		}
		require.Regexp(t, want, err)
	}
}

func TestAnyMajorityOfAClusterFromInitCanStartIt(t *testing.T) {
	t.Parallel()
	configs := initConfigs(t)
	startEcho(t, configs[0])
	session, err := client.Dial(t.Context(), startEcho(t, configs[2]).ClientConfig())
	require.NoError(t, err)
	require.NoError(t, session.Close(t.Context()))
}

func TestFormatTakesOneMemberOrAll(t *testing.T) {
	t.Parallel()
	configs := initConfigs(t)
	require.NoError(t, os.RemoveAll(configs[0].Dir))
	require.NoError(t, os.RemoveAll(configs[1].Dir))
	for _, some := range [][]Config{nil, configs[:2], {configs[0], configs[1], configs[1]}} {
		require.ErrorContains(t, Format(t.Context(), some...), "one config, or one for each member")
	}
	require.ErrorIs(t, Format(t.Context(), configs...), fs.ErrExist)
	require.ErrorContains(t, startError(t, configs[0]), "is not formatted")
}
