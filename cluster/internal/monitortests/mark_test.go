package monitortests

import (
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/environment"
)

func (r *rig) describe(i int) cluster.Mark {
	r.t.Helper()
	found, err := cluster.Describe(r.ctx, r.configs[i].Dir)
	require.NoError(r.t, err)
	return found
}

func TestTheMarkFollowsARunAndIsNotTouchedByANodeThatIsRefusedTheLock(t *testing.T) {
	t.Parallel()
	r := newRig(t, cluster.Init, 1)
	_, err := cluster.Describe(r.ctx, r.configs[0].Dir)
	require.ErrorContains(t, err, "no node has started on")
	first := r.start().describe(0)
	require.Equal(t, r.clients.Cluster, first.Cluster)
	require.EqualValues(t, 1, first.Member)
	require.Equal(t, os.Getpid(), first.PID)
	require.Equal(t, r.layout.Pages[0], first.Page)

	require.ErrorContains(t, r.tryStart(0), "is locked")
	require.Empty(t, r.describe(0).Errors)
	r.call(r.dial(), "one")
	applied := r.nodes[0].Status().AppliedPosition
	r.await("a heartbeat shows the message", func() bool {
		m := r.describe(0)
		return m.Heartbeat.After(first.Heartbeat) && m.AppliedPosition >= applied && m.State == cluster.RunRunning && m.Ready
	})

	require.NoError(t, r.nodes[0].Close())
	last := r.describe(0)
	require.Equal(t, cluster.RunStopped, last.State)
	require.Equal(t, client.Leader, last.Role)
	require.Equal(t, first.Started, last.Started)
	require.Empty(t, last.Errors)
}

func TestAPanicAndStartsThatFailAreKeptInTheMark(t *testing.T) {
	t.Parallel()
	r := newRig(t, cluster.Init, 1).start()
	_, err := r.dial().Send(r.ctx, []byte("panic at once"))
	require.NoError(t, err)
	<-r.nodes[0].Done()
	if r.tryStart(0) == nil {
		<-r.nodes[0].Done()
	}
	m := r.describe(0)
	require.Equal(t, cluster.RunFailed, m.State)
	require.Len(t, m.Errors, 1)
	require.Equal(t, 2, m.Errors[0].Count)
	require.Regexp(t, `(?s)^the service panicked at position \d+, in session 1, on message 1: "panic at once".*OnSessionMessage`, m.Errors[0].Text)

	sound := r.configs[0]
	r.configs[0].Cluster = "another"
	requireKept := func(text string, errors int) {
		t.Helper()
		err := r.tryStart(0)
		require.ErrorContains(t, err, text)
		m := r.describe(0)
		require.Equal(t, cluster.RunFailed, m.State)
		require.Equal(t, sound.Cluster, m.Cluster)
		require.Len(t, m.Errors, errors)
		require.Equal(t, err.Error(), m.Errors[0].Text)
	}
	requireKept("the config says", 2)
	r.configs[0] = sound
	require.NoError(t, os.RemoveAll(filepath.Join(sound.Dir, "log")))
	requireKept("next step", 3)
	require.NoError(t, os.RemoveAll(filepath.Join(sound.Dir, "store")))
	require.NoError(t, os.Mkdir(filepath.Join(sound.Dir, "store"), 0o700))
	requireKept("identity", 4)
}

func TestADirectoryThatIsNoNodesGetsNoMark(t *testing.T) {
	t.Parallel()
	r := newRig(t, cluster.Init, 2)
	r.configs[0].Dir = t.TempDir()
	require.ErrorContains(t, r.tryStart(0), "not formatted")
	require.NoFileExists(t, filepath.Join(r.configs[0].Dir, "mark"))
	_, err := cluster.Describe(r.ctx, r.configs[0].Dir)
	require.ErrorIs(t, err, fs.ErrNotExist)
	require.ErrorContains(t, err, "is no node's data directory")
}

type lineCounter struct {
	text  string
	count atomic.Int64
}

func (c *lineCounter) Write(line []byte) (int, error) {
	if strings.Contains(string(line), c.text) {
		c.count.Add(1)
	}
	return len(line), nil
}

func TestAMarkThatCannotBeWrittenCostsOneWarning(t *testing.T) {
	t.Parallel()
	r := newRig(t, cluster.Init, 1)
	var failures atomic.Int64
	env := environment.From(r.ctx)
	env.FS = errorfs.Wrap(env.FS, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if filepath.Base(op.Path) == "mark" && op.Kind == errorfs.OpFileWriteAt && failures.Add(1) <= 3 {
			return errors.New("not now")
		}
		return nil
	}))
	warnings := &lineCounter{text: "cannot write the mark"}
	r.ctx, r.configs[0].Logger = environment.With(r.ctx, env), slog.New(slog.NewTextHandler(warnings, nil))
	r.call(r.start().dial(), "one")
	r.await("the mark is written after all", func() bool {
		m, err := cluster.Describe(r.ctx, r.configs[0].Dir)
		return err == nil && m.State == cluster.RunRunning
	})
	require.NoError(t, r.nodes[0].Close())
	require.EqualValues(t, 1, warnings.count.Load())
}
