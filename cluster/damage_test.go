package cluster

import (
	"bufio"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	pb "github.com/lni/dragonboat/v4/raftpb"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/datadir"
	"github.com/lockstep-rsm/lockstep/internal/environment"
	"github.com/lockstep-rsm/lockstep/log"
	"github.com/lockstep-rsm/lockstep/snapshot"
)

func TestOneDirectoryServesOneProcess(t *testing.T) {
	const variable = "LOCKSTEP_TEST_HELD_DIR"
	if dir := os.Getenv(variable); dir != "" {
		startEcho(t, Config{Dir: dir})
		// Closing any handle of a file drops a process's POSIX locks on it.
		_, err := os.ReadFile(filepath.Join(dir, datadir.StoreDir, "LOCK"))
		require.NoError(t, err)
		fmt.Println("started")
		_, _ = io.Copy(io.Discard, os.Stdin) // until the parent has gone
		return
	}
	t.Parallel()
	config := Config{Dir: t.TempDir()}
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), variable+"="+config.Dir)
	_, err := child.StdinPipe()
	require.NoError(t, err)
	out, err := child.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, child.Start())
	line, err := bufio.NewReader(out).ReadString('\n')
	require.NoError(t, err)
	require.Equal(t, "started\n", line)

	for _, err := range []error{startError(t, config), Format(t.Context(), config)} {
		require.ErrorContains(t, err, config.Dir)
		require.ErrorContains(t, err, "stop that one, or give this node a directory of its own")
	}

	require.NoError(t, child.Process.Kill())
	require.Error(t, child.Wait())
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

		if node, err = Start(t.Context(), config, newEcho); err == nil {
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
