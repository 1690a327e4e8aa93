package monitortests

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/environment"
)

func (r *rig) describe(id cluster.MemberID) cluster.Mark {
	r.T.Helper()
	found, err := cluster.Describe(r.Ctx, r.Configs[id].Dir)
	require.NoError(r.T, err)
	return found
}

func TestTheMarkFollowsARunAndIsNotTouchedByANodeThatIsRefusedTheLock(t *testing.T) {
	t.Parallel()
	r := newRig(t, cluster.Init, 1)
	_, err := cluster.Describe(r.Ctx, r.Configs[1].Dir)
	require.ErrorContains(t, err, "no node has started on")
	first := r.start().describe(1)
	require.Equal(t, r.Clients.Cluster, first.Cluster)
	require.EqualValues(t, 1, first.Member)
	require.Equal(t, os.Getpid(), first.PID)
	require.Equal(t, r.page(1), first.Page)

	require.ErrorContains(t, r.TryStart(1), "is locked")
	require.Empty(t, r.describe(1).Errors)
	r.call(r.Dial(r.Clients), "one")
	applied := r.Nodes[1].Status().AppliedPosition
	r.Await("a heartbeat shows the message", func() bool {
		m := r.describe(1)
		return m.Heartbeat.After(first.Heartbeat) && m.AppliedPosition >= applied && m.State == cluster.RunRunning && m.Ready
	})

	require.NoError(t, r.Nodes[1].Close())
	last := r.describe(1)
	require.Equal(t, cluster.RunStopped, last.State)
	require.Equal(t, client.Leader, last.Role)
	require.Equal(t, first.Started, last.Started)
	require.Empty(t, last.Errors)
}

func TestAPanicAndStartsThatFailAreKeptInTheMark(t *testing.T) {
	t.Parallel()
	r := newRig(t, cluster.Init, 1).start()
	_, err := r.Dial(r.Clients).Send(r.Ctx, []byte("panic at once"))
	require.NoError(t, err)
	<-r.Nodes[1].Done()
	if r.TryStart(1) == nil {
		<-r.Nodes[1].Done()
	}
	m := r.describe(1)
	require.Equal(t, cluster.RunFailed, m.State)
	require.Len(t, m.Errors, 1)
	require.Equal(t, 2, m.Errors[0].Count)
	require.Regexp(t, `(?s)^the service panicked at position \d+, in session 1, on message 1: "panic at once".*OnSessionMessage`, m.Errors[0].Text)

	sound := *r.Configs[1]
	r.Configs[1].Cluster = "another"
	requireKept := func(text string, errors int) {
		t.Helper()
		err := r.TryStart(1)
		require.ErrorContains(t, err, text)
		m := r.describe(1)
		require.Equal(t, cluster.RunFailed, m.State)
		require.Equal(t, sound.Cluster, m.Cluster)
		require.Len(t, m.Errors, errors)
		require.Equal(t, err.Error(), m.Errors[0].Text)
	}
	requireKept("the config says", 2)
	*r.Configs[1] = sound
	require.NoError(t, os.RemoveAll(filepath.Join(sound.Dir, "log")))
	requireKept("next step", 3)
	require.NoError(t, os.RemoveAll(filepath.Join(sound.Dir, "store")))
	require.NoError(t, os.Mkdir(filepath.Join(sound.Dir, "store"), 0o700))
	requireKept("identity", 4)
}

func TestADirectoryThatIsNoNodesGetsNoMark(t *testing.T) {
	t.Parallel()
	r := newRig(t, cluster.Init, 2)
	r.Configs[1].Dir = t.TempDir()
	require.ErrorContains(t, r.TryStart(1), "not formatted")
	require.NoFileExists(t, filepath.Join(r.Configs[1].Dir, "mark"))
	_, err := cluster.Describe(r.Ctx, r.Configs[1].Dir)
	require.ErrorIs(t, err, fs.ErrNotExist)
	require.ErrorContains(t, err, "is no node's data directory")
}

func TestAMarkThatCannotBeWrittenCostsOneWarning(t *testing.T) {
	t.Parallel()
	r := newRig(t, cluster.Init, 1)
	var failures atomic.Int64
	env := environment.From(r.Ctx)
	env.FS = errorfs.Wrap(env.FS, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if filepath.Base(op.Path) == "mark" && op.Kind == errorfs.OpFileWriteAt && failures.Add(1) <= 3 {
			return errors.New("not now")
		}
		return nil
	}))
	r.Ctx = environment.With(r.Ctx, env)
	r.call(r.start().Dial(r.Clients), "one")
	r.Await("the mark is written after all", func() bool {
		m, err := cluster.Describe(r.Ctx, r.Configs[1].Dir)
		return err == nil && m.State == cluster.RunRunning
	})
	require.NoError(t, r.Nodes[1].Close())
	require.Equal(t, 1, r.Log.Count("cannot write the mark"))
}
