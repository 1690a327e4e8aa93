package cluster_test

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/environment"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
	"github.com/lockstep-rsm/lockstep/service"
)

func TestARestoreStopsAtAPositionOrATime(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRestoreRig(t, rigOptions{nodes: 1})
		s := r.Dial()
		r.say(s, "publish s 2 1")
		r.trimPast(r.Sync(), 1)
		r.say(s, "publish s 3 1")
		mark, moment := r.Sync(), time.Now().Add(time.Second)
		r.advanceClock(2 * time.Second)
		r.say(s, "publish s 4 1", "publish later 1 1")
		path, info := r.backup()
		require.Positive(t, info.From)

		// What was stored stands, whatever the build that replays it would publish.
		r.probes[1].rebuilt.Store(true)
		for _, options := range []cluster.RestoreOptions{{To: mark}, {Until: moment}} {
			report := r.restore(path, options)
			assert.GreaterOrEqual(t, report.Position, mark)
			assert.EqualValues(t, 2, report.Dropped)
			assert.False(t, report.Time.After(moment))
			assert.Contains(t, r.probes[1].journal(), "publish s 3 1")
			assert.NotContains(t, r.probes[1].journal(), "publish s 4 1")
			last := r.expectEvents(r.subscribe(r.ClientConfig(), client.Cursor{}), 1, 5)
			for name, number := range map[string]uint64{"s": 5, "later": 0} {
				answer, err := r.reader(r.ClientConfig()).Query(r.ctx, []byte(name))
				require.NoError(t, err)
				assert.Equal(t, client.Cursor{Incarnation: last.Cursor.Incarnation, Number: number}, answer.Cursors[name])
			}
		}
		r.probes[1].rebuilt.Store(false)
		r.restore(path, cluster.RestoreOptions{To: info.From})
		r.say(r.Dial(), "from the image alone")

		for text, options := range map[string]cluster.RestoreOptions{
			"is asked for":         {To: info.From - 1},
			"reaches from":         {To: info.Last + 1},
			"reaches back only to": {Until: moment.Add(-time.Hour)},
		} {
			options.Nodes = r.fresh()
			_, err := cluster.Restore(r.files(), path, options)
			require.ErrorContains(t, err, text)
		}
	})
}

func TestEventsThatWereTrimmedAroundTheCutArePublishedAgain(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRestoreRig(t, rigOptions{nodes: 1, configure: func(c *cluster.Config) { c.Streams.MaxBytes = 1 << 10 }})
		s := r.Dial()
		r.say(s, "publish s 2 1")
		mark := r.Sync()
		r.say(s, "publish s 3 1000", "publish s 1 1")
		r.await("the events are trimmed", func() bool {
			_, err := r.reader(r.ClientConfig()).CursorAt(r.ctx, "s", time.Time{})
			gone, ok := errors.AsType[*client.TrimmedError](err)
			return ok && gone.Oldest.Number == 5
		})
		path, _ := r.backup()
		r.restore(path, cluster.RestoreOptions{To: mark})
		r.say(r.Dial(), "publish s 1 1")
		r.expectEvents(r.subscribe(r.ClientConfig(), client.Cursor{}), 1, 3)

		r.restore(path, cluster.RestoreOptions{})
		_, err := client.Subscribe(r.ctx, r.ClientConfig(), "s", client.Cursor{})
		gone, ok := errors.AsType[*client.TrimmedError](err)
		require.True(t, ok, err)
		r.expectEvents(r.subscribe(r.ClientConfig(), gone.Oldest), 6, 6)
	})
}

func TestARestoreKeepsASuspensionButNoOldMembersOrShutdown(t *testing.T) {
	t.Parallel()
	r := startRestoreRig(t, rigOptions{realTime: true, configure: func(c *cluster.Config) { c.SnapshotBytes = 64 << 10 }})
	for _, p := range r.probes {
		// Without images, the new node has to replay every action, and the founders' own entries.
		p.beforeSnapshot(func() error { return errors.New("none") })
	}
	r.say(r.Dial(), "kept")
	for range 2 {
		r.fill()
	}
	r.act(client.Suspend)
	r.shutDown()
	r.Restart(r.Members()...)
	path, info := r.backup()
	require.Empty(t, info.Images)
	r.Stop(r.Members()...)

	config := cluster.Config{Cluster: "renamed", ID: 7, Dir: t.TempDir(), Logger: slog.New(slog.NewTextHandler(t.Output(), nil))}
	report, err := cluster.Restore(r.ctx, path, cluster.RestoreOptions{Nodes: []cluster.Config{config}})
	require.NoError(t, err)
	assert.True(t, report.Suspended)
	p := new(probe)
	for range 2 {
		node, err := cluster.Start(r.ctx, config, func() service.ClusteredService { return &recorder{probe: p} })
		require.NoError(t, err)
		r.await("it leads alone", func() bool { return node.Status().Ready })
		assert.True(t, node.Status().Suspended)
		assert.Contains(t, p.journal(), "kept")
		for _, action := range []func(context.Context, client.Config) (client.Position, error){client.Resume, client.Snapshot, client.Suspend} {
			at, err := action(r.ctx, node.ClientConfig())
			require.NoError(t, err)
			assert.Greater(t, at, info.Last)
		}
		require.NoError(t, node.Close())
	}
}

func TestDirectoriesThatAreRestoredOneAtATimeAgreeOnlyByTheirID(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		old := startRestoreRig(t, rigOptions{nodes: 1})
		s := old.Dial()
		old.say(s, "first")
		earlier, _ := old.backup()
		old.say(s, "second")
		path, info := old.backup()
		s.Detach()

		r := startRestoreRig(t, rigOptions{})
		r.upload(earlier)
		r.upload(path)
		restore := func(path string, o cluster.RestoreOptions, nodes ...cluster.Config) (cluster.RestoreID, error) {
			o.Nodes = nodes
			report, err := cluster.Restore(r.files(), path, o)
			return report.ID, err
		}
		other := r.fresh()
		otherID, err := restore(path, cluster.RestoreOptions{}, other...)
		require.NoError(t, err)
		configs := r.fresh()
		id, err := restore(path, cluster.RestoreOptions{}, configs[0])
		require.NoError(t, err)
		require.NotEqual(t, otherID, id)

		renamed, fewer := configs[1], configs[1]
		renamed.Cluster, fewer.Members = "another", fewer.Members[:2]
		for what, attempt := range map[string]func() (cluster.RestoreID, error){
			"source": func() (cluster.RestoreID, error) { return restore(earlier, cluster.RestoreOptions{ID: id}, configs[1]) },
			"cut-off": func() (cluster.RestoreID, error) {
				return restore(path, cluster.RestoreOptions{ID: id, To: info.Last - 1}, configs[1])
			},
			"name":    func() (cluster.RestoreID, error) { return restore(path, cluster.RestoreOptions{ID: id}, renamed) },
			"members": func() (cluster.RestoreID, error) { return restore(path, cluster.RestoreOptions{ID: id}, fewer) },
			"digit": func() (cluster.RestoreID, error) {
				return restore(path, cluster.RestoreOptions{ID: id ^ 1<<40}, configs[1])
			},
		} {
			_, err := attempt()
			require.ErrorContains(t, err, "is mistyped, or of a restore with another source", what)
		}
		for _, config := range configs[1:] {
			_, err = restore(path, cluster.RestoreOptions{ID: id}, config)
			require.NoError(t, err)
		}
		_, err = restore(path, cluster.RestoreOptions{ID: id}, configs[0])
		require.ErrorIs(t, err, fs.ErrExist)
		r.Restart(r.Members()...)
		r.say(r.Dial(), "third")
		r.awaitEvent("second")
		history := r.history()

		// A member of the other restore takes no part.
		r.Stop(3)
		r.dirs[3] = other[2].Dir
		r.Restart(3)
		r.say(r.Dial(), "fourth")
		assert.False(t, r.Node(3).Status().Ready)
		assert.NotContains(t, r.probes[3].everHandled(), "fourth")

		// Even with the same id, another restore cannot pass for this one.
		r.restore(path, cluster.RestoreOptions{ID: id})
		assert.Equal(t, history.Parent, r.history().Parent)
		assert.NotEqual(t, history.Incarnation, r.history().Incarnation)
	})
}

func TestARestoredClusterBringsALateMemberUpAndIsRestoredAgain(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRestoreRig(t, rigOptions{})
		r.say(r.Dial(), "publish s 2 1")
		path, _ := r.backup()
		_, err := cluster.Restore(r.files(), path, cluster.RestoreOptions{Nodes: r.fresh()})
		require.NoError(t, err)
		r.Restart(1, 2)
		// Raft's snapshot has the whole old log and no image, and must do as any other does.
		r.Stop(2)
		names, err := r.disk.List(filepath.Join(r.dirs[2], "log"))
		require.NoError(t, err)
		tail := names[slices.IndexFunc(names, func(name string) bool { return filepath.Ext(name) == ".tail" })]
		require.NoError(t, r.disk.Remove(filepath.Join(r.dirs[2], "log", tail)))
		r.Restart(2)
		r.say(r.Dial(), "publish s 1 1")
		r.awaitEvent("publish s 2 1")
		r.trimPast(r.Sync(), 1, 2)
		r.Restart(3)
		r.awaitEvent("publish s 1 1")
		first := r.history()

		path, _ = r.backup()
		r.restore(path, cluster.RestoreOptions{})
		assert.Equal(t, first.Incarnation, r.history().Parent)
		r.snapshot()
		r.requireOwnEvents(3, 3)
	})
}

func TestAQuarantineIsRestoredOnlyWithItsMessage(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRestoreRig(t, rigOptions{nodes: 1})
		p := &poisoned{rig: r.rig, configs: r.configs}
		p.spoil(1)
		s := r.Dial()
		r.send(s, "poison")
		crash := p.awaitCrash(1)
		s.Detach()
		_, err := p.quarantine(1)
		require.NoError(t, err)
		r.Restart(1)
		path, _ := r.backup()

		r.restore(path, cluster.RestoreOptions{})
		assert.Len(t, r.Node(1).Status().Quarantine, 1)
		r.restore(path, cluster.RestoreOptions{To: crash.Position - 1})
		assert.Empty(t, r.Node(1).Status().Quarantine)
	})
}

func TestAPowerCutDuringARestoreLeavesNothingThatStarts(t *testing.T) {
	t.Parallel()
	r := startRestoreRig(t, rigOptions{realTime: true, nodes: 1})
	s := r.Dial()
	r.say(s, "publish s 2 1")
	r.snapshot()
	r.say(s, "last")
	path, _ := r.backup()
	s.Detach()
	r.Stop(1)
	// Such a node would format an empty directory by itself.
	config := cluster.Config{Dir: "/new", Logger: slog.New(slog.DiscardHandler)}
	options := cluster.RestoreOptions{Nodes: []cluster.Config{config}}

	var (
		mu   sync.Mutex
		cuts []vfs.FS
	)
	random, mem := rand.New(rand.NewPCG(1, 2)), r.disk.(*vfs.MemFS)
	r.beforeDisk(func(op errorfs.Op) error {
		mu.Lock()
		defer mu.Unlock()
		if slices.Contains([]errorfs.OpKind{errorfs.OpFileSync, errorfs.OpFileSyncData, errorfs.OpRemoveAll}, op.Kind) {
			cuts = append(cuts, mem.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: 50 * random.IntN(3), RNG: random}))
		}
		return nil
	})
	_, err := cluster.Restore(r.files(), path, options)
	require.NoError(t, err)
	r.onDisk.Store(nil)

	refused := 0
	for i, cut := range append(cuts, mem.CrashClone(vfs.CrashCloneCfg{})) {
		if names, _ := cut.List(config.Dir); len(names) == 0 {
			continue
		}
		env, p := environment.From(r.ctx), new(probe)
		env.FS = cut
		ctx, factory := environment.With(r.ctx, env), func() service.ClusteredService { return &recorder{probe: p} }
		node, err := cluster.Start(ctx, config, factory)
		if err != nil {
			require.Less(t, i, len(cuts), "a finished restore is durable: %v", err)
			require.ErrorContains(t, err, "has not finished", "cut %d", i)
			require.ErrorContains(t, cluster.Format(ctx, config), "has not finished")
			refused++
			if refused%8 != 0 {
				continue
			}
			_, err = cluster.Restore(ctx, path, options)
			require.NoError(t, err, "cut %d", i)
			node, err = cluster.Start(ctx, config, factory)
			require.NoError(t, err, "cut %d", i)
		}
		r.await("it has replayed", func() bool { return node.Status().Ready })
		require.Contains(t, p.journal(), "last", "cut %d", i)
		require.NoError(t, node.Close())
	}
	assert.Greater(t, refused, 16)
}
