package cluster_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/disk"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
)

func TestRecoverKeepsAllThatTheSurvivorHadAndLeavesItAlone(t *testing.T) {
	t.Parallel()
	r := startRestoreRig(t, rigOptions{realDisk: true})
	s := r.Dial()
	r.say(s, "publish s 100 1000")
	r.trimPast(r.Sync(), r.Members()...)
	r.say(s, "publish s 2 1", "last")
	r.awaitEvent("last")
	survivor := r.follower()
	r.Stop(survivor)
	had := r.probes[survivor].journal()
	r.say(s, "lost")
	s.Detach()
	configs, source := r.fresh(), r.Dir(survivor)
	for _, id := range r.others(survivor) {
		require.NoError(t, os.RemoveAll(r.Dir(id)))
	}
	before := fingerprintTree(t, source)

	inside := configs[0]
	for _, inside.Dir = range []string{source, filepath.Join(source, "new")} {
		_, err := cluster.Recover(r.ctx, source, cluster.RestoreOptions{Nodes: []cluster.Config{inside}})
		require.ErrorContains(t, err, "is in the source")
	}
	no := errors.New("no")
	_, err := cluster.Recover(r.ctx, source, cluster.RestoreOptions{Nodes: configs, Confirm: func(cluster.RestoreReport) error { return no }})
	require.ErrorIs(t, err, no)
	require.NoDirExists(t, configs[0].Dir)

	// Each machine has a copy of its own.
	var report cluster.RestoreReport
	for i, config := range configs {
		from := source
		if i > 0 {
			from = filepath.Join(t.TempDir(), "copy")
			require.NoError(t, os.CopyFS(from, os.DirFS(source)))
		}
		report, err = cluster.Recover(r.ctx, from, cluster.RestoreOptions{Nodes: []cluster.Config{config}, ID: report.ID})
		require.NoError(t, err)
	}
	assert.Empty(t, report.Warnings)
	r.Restart(r.Members()...)
	r.say(r.Dial(), "publish s 1 1")
	r.snapshot()
	for _, id := range r.Members() {
		assert.Equal(t, had, r.probes[id].journal()[:len(had)])
		assert.NotContains(t, r.probes[id].journal(), "lost")
	}
	assert.Equal(t, report.Source.Committed, r.history().After)
	r.requireOwnEvents(survivor, 103)
	assert.Equal(t, before, fingerprintTree(t, source))
}

func TestRecoverKeepsWhatTheSurvivorDidNotKnowToBeCommitted(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRestoreRig(t, rigOptions{})
		// With one member away, whatever is acknowledged is on the survivor's disk.
		away := r.follower()
		r.Stop(away)
		s := r.Dial()
		survivor := r.others(away)[0]
		var cut vfs.FS
		var report cluster.RestoreReport
		for report.Uncertain == 0 { // a later entry may have brought the commit index with it
			if cut != nil {
				r.Restart(r.others(away)...)
			}
			r.say(s, "acknowledged")
			live := r.disk
			cut = live.(*vfs.MemFS).CrashClone(vfs.CrashCloneCfg{})
			configs := r.fresh()
			r.disk = cut
			var err error
			report, err = cluster.Recover(r.files(), r.Dir(survivor), cluster.RestoreOptions{Nodes: configs})
			require.NoError(t, err)
			if report.Uncertain == 0 {
				r.disk = live
				clear(r.dirs)
			}
		}
		assert.Greater(t, report.Position, report.Source.Committed)
		had := r.probes[survivor].journal()
		// Being recovered once more, before any start, makes those entries no more certain.
		unstarted := r.dirs[survivor]
		_, err := cluster.Recover(r.files(), unstarted, cluster.RestoreOptions{Nodes: r.fresh()})
		require.NoError(t, err)
		r.Restart(r.Members()...)
		r.Sync()
		assert.Equal(t, report.Source.Committed, r.history().After, "a later leader may have put other entries, with other events, in their place")
		assert.Subset(t, r.probes[away].journal(), had)
		count := 0
		for _, event := range r.probes[away].journal() {
			if event == "acknowledged" {
				count++
			}
		}
		assert.EqualValues(t, s.NextReply()-1, count)
	})
}

func TestRecoverDoesWithoutWhatIsDamagedOnlyIfNothingIsLostOrItIsAsked(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRestoreRig(t, rigOptions{nodes: 1})
		s := r.Dial()
		r.say(s, "publish s 2 1")
		r.trimPast(r.Sync(), 1)
		r.say(s, "publish s 1 1", "harmed", "publish s 5 1")
		s.Detach()
		newest := r.Node(1).Status().ImagePosition
		configs, source := r.fresh(), r.Dir(1)
		sound := r.disk.(*vfs.MemFS)
		images := r.images(1)
		attempt := func(to client.Position, harm func()) (cluster.RestoreReport, error) {
			r.Stop(1)
			r.disk = sound.CrashClone(vfs.CrashCloneCfg{})
			harm()
			report, err := cluster.Recover(r.files(), source, cluster.RestoreOptions{Nodes: configs, To: to})
			if err == nil {
				r.Restart(1)
				r.Sync()
			}
			return report, err
		}

		report, err := attempt(0, func() { r.damage(images[len(images)-1], 40) })
		require.NoError(t, err)
		assert.Len(t, report.Warnings, 1)
		r.expectEvents(r.subscribe(r.ClientConfig(), client.Cursor{}), 1, 8)

		harmLog := func() {
			names, err := r.disk.List(filepath.Join(source, "log"))
			require.NoError(t, err)
			for _, name := range names {
				file, err := r.disk.Open(filepath.Join(source, "log", name))
				require.NoError(t, err)
				data, err := io.ReadAll(file)
				require.NoError(t, errors.Join(err, file.Close()))
				if at := bytes.Index(data, []byte("harmed")); at >= 0 {
					r.damage(filepath.Join(source, "log", name), int64(at))
				}
			}
		}
		_, err = attempt(0, harmLog)
		require.ErrorIs(t, err, disk.ErrLost)
		var left client.Position
		_, offer, _ := strings.Cut(err.Error(), "can be recovered up to position ")
		_, err = fmt.Sscanf(offer, "%d,", &left)
		require.NoError(t, err)
		_, err = attempt(left, harmLog)
		require.NoError(t, err)
		r.say(r.Dial(), "publish s 1 1")
		assert.NotContains(t, r.probes[1].journal(), "harmed")
		assert.Greater(t, r.expectEvents(r.subscribe(r.ClientConfig(), client.Cursor{}), 1, 4).Cause.Entry, left)

		loseLog := func() { require.NoError(t, r.disk.RemoveAll(filepath.Join(source, "log"))) }
		_, err = attempt(0, loseLog)
		require.ErrorContains(t, err, "if that is asked for")
		report, err = attempt(newest, loseLog)
		require.NoError(t, err)
		assert.Equal(t, report.Source.From, report.Position)
		r.say(r.Dial(), "publish s 2 1")
		r.expectEvents(r.subscribe(r.ClientConfig(), client.Cursor{}), 1, 4)

		_, err = attempt(0, func() { require.NoError(t, r.disk.RemoveAll(filepath.Join(source, "images"))) })
		require.ErrorIs(t, err, disk.ErrLost)
		_, err = attempt(0, func() { require.NoError(t, r.disk.MkdirAll(filepath.Join(source, "diverged"), fs.ModePerm)) })
		require.ErrorIs(t, err, cluster.ErrDiverged)
		require.ErrorContains(t, err, "lockstep member replace 1")
	})
}

func TestAStandbyIsRecoveredWithoutTheOldChangesOfMembers(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRestoreRig(t, rigOptions{nodes: 1})
		s := r.Dial()
		r.say(s, "publish s 2 1")
		standby := r.AddNonVoter()
		r.say(s, "publish s 1 1")
		r.awaitEvent("publish s 1 1")
		r.await("it has fetched the earlier events", func() bool { return r.Node(standby).Status().StreamHoles == 0 })
		s.Detach()

		// It is now one of two voters, by an id that the old log gives to a replica which does not vote.
		configs := r.fresh()
		for i := range configs {
			configs[i].Members = r.configs[standby].Members
		}
		report, err := cluster.Recover(r.files(), r.Dir(standby), cluster.RestoreOptions{Nodes: configs})
		require.NoError(t, err)
		require.Empty(t, report.Warnings)
		r.Restart(r.Members()...)
		r.say(r.Dial(), "publish s 1 1")
		assert.Equal(t, r.Members(), r.Node(r.Leader()).Voters())

		joiner := r.Add()
		r.awaitEvent("publish s 2 1")
		r.snapshot()
		r.requireOwnEvents(joiner, 4)
	})
}
