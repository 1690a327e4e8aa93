package cluster_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/disk"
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
	assert.Equal(t, report.Position, r.history().After)
	r.requireOwnEvents(survivor, 103)
	assert.Equal(t, before, fingerprintTree(t, source))
}

func TestRecoverKeepsWhatTheSurvivorDidNotKnowToBeCommitted(t *testing.T) {
	t.Parallel()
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
	r.Restart(r.Members()...)
	r.Sync()
	assert.Subset(t, r.probes[away].journal(), had)
	count := 0
	for _, event := range r.probes[away].journal() {
		if event == "acknowledged" {
			count++
		}
	}
	assert.EqualValues(t, s.NextReply()-1, count)
}

func TestRecoverDoesWithoutWhatIsDamagedOnlyIfNothingIsLostOrItIsAsked(t *testing.T) {
	t.Parallel()
	r := startRestoreRig(t, rigOptions{nodes: 1})
	s := r.Dial()
	r.say(s, "publish s 2 1")
	r.trimPast(r.Sync(), 1)
	r.say(s, "publish s 1 1")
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
	r.expectEvents(r.subscribe(r.ClientConfig(), client.Cursor{}), 1, 3)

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
}

func TestClientsAreToldThatHistoryHasChangedAndCanGoOn(t *testing.T) {
	t.Parallel()
	r := startRestoreRig(t, rigOptions{})
	running, named := r.Dial(), r.gateway(0)
	r.say(named, "publish s 2 1", "unacked")
	require.NoError(t, named.Ack(1))
	r.say(named, "kept")
	path, _ := r.backup()
	r.say(named, "publish s 2 1")
	old := named.Incarnation()
	named.Detach()
	events := r.subscribe(r.ClientConfig(), client.Cursor{})
	kept := r.expectEvents(events, 1, 2)
	lost := r.expectEvents(events, 3, 4)

	report := r.restore(path, cluster.RestoreOptions{})
	// The new history gives the same numbers to other events.
	r.say(r.Dial(), "publish s 5 1")
	_, err := running.Receive(r.ctx)
	require.ErrorIs(t, err, client.ErrOtherIncarnation)
	_, err = events.Receive(r.ctx)
	require.ErrorIs(t, err, client.ErrOtherIncarnation)
	_, err = client.Subscribe(r.ctx, r.ClientConfig(), "s", lost.Cursor)
	require.ErrorIs(t, err, client.ErrOtherIncarnation)
	r.snapshot()
	r.Restart(r.Members()...)
	of := func(incarnation client.Incarnation) func(*client.SessionConfig) {
		return func(c *client.SessionConfig) { c.Incarnation = incarnation }
	}
	for _, incarnation := range []client.Incarnation{0, old} {
		for _, firstReply := range []uint64{0, 2, 5} {
			_, err = r.tryGateway(firstReply, of(incarnation))
			require.ErrorIs(t, err, client.ErrOtherIncarnation)
		}
	}
	_, err = r.tryGateway(0, of(old), func(c *client.SessionConfig) { c.Name = "opened after the backup" })
	require.ErrorIs(t, err, client.ErrOtherIncarnation)

	history := r.history()
	assert.Equal(t, client.History{Incarnation: history.Incarnation, Parent: old, After: report.Position}, history)
	_, err = r.tryGateway(4, of(history.Incarnation))
	require.ErrorIs(t, err, client.ErrRepliesGone)
	named = r.gateway(0, of(history.Incarnation))
	assert.Equal(t, []uint64{3, 2}, []uint64{named.Applied(), named.NextReply()})
	r.expect(named, "unacked", "kept")
	r.say(named, "again")
	named.Detach()
	r.gateway(5)

	assert.LessOrEqual(t, kept.Cause.Entry, history.After)
	assert.Greater(t, lost.Cause.Entry, history.After)
	r.expectEvents(r.subscribe(r.ClientConfig(), client.Cursor{Incarnation: uint64(history.Incarnation), Number: kept.Cursor.Number}), 3, 7)
}

func TestOldMembersBesideTheNewClusterNeitherJoinNorMisleadIt(t *testing.T) {
	t.Parallel()
	r := startRestoreRig(t, rigOptions{})
	r.say(r.Dial(), "publish s 1 1")
	r.Sync()
	configs := r.fresh()
	_, err := cluster.Recover(r.files(), r.Dir(1), cluster.RestoreOptions{Nodes: configs})
	require.NoError(t, err)
	use := func(old bool, members ...cluster.MemberID) {
		r.Stop(members...)
		for _, id := range members {
			if r.dirs[id] = configs[id-1].Dir; old {
				delete(r.dirs, id)
			}
		}
		r.Restart(members...)
	}

	use(false, 1, 2)
	use(true, 3)
	s := r.Dial()
	r.say(s, "publish s 1 1")
	events := r.subscribe(r.via(1), client.Cursor{})
	r.expectEvents(events, 1, 2)
	assert.False(t, r.Node(3).Status().Ready)

	// The old members now have the majority, a leader, and two of the client's three addresses.
	use(true, 2)
	r.await("the old members elect a leader", func() bool { return r.Node(2).Status().Ready && r.Node(3).Status().Ready })
	r.await("the new member has none", func() bool { return !r.Node(1).Status().Ready })
	r.send(s, "publish s 1 1")
	config := r.ClientConfig()
	config.Session.Incarnation, config.ReconnectTimeout = s.Incarnation(), 50*time.Millisecond
	_, err = client.Dial(r.ctx, config)
	require.ErrorIs(t, err, client.ErrUnavailable)
	answer, err := r.reader(r.via(2)).Query(r.ctx, []byte("s"))
	require.NoError(t, err)
	assert.Equal(t, "1", string(answer.Payload), "the old cluster has taken nothing from the new one's clients")

	use(false, 2, 3)
	r.expect(s, "publish s 1 1")
	r.expectEvents(events, 3, 3)
	r.snapshot()
}

func TestAStandbyIsRecoveredWithoutTheOldChangesOfMembers(t *testing.T) {
	t.Parallel()
	r := startRestoreRig(t, rigOptions{nodes: 1})
	s := r.Dial()
	r.say(s, "publish s 2 1")
	standby := r.AddNonVoter()
	r.say(s, "publish s 1 1")
	r.awaitEvent("publish s 1 1")
	s.Detach()

	// It is now one of two voters, by an id that the old log gives to a replica which does not vote.
	configs := r.fresh()
	for i := range configs {
		configs[i].Members = r.configs[standby].Members
	}
	_, err := cluster.Recover(r.files(), r.Dir(standby), cluster.RestoreOptions{Nodes: configs})
	require.NoError(t, err)
	r.Restart(r.Members()...)
	r.say(r.Dial(), "publish s 1 1")
	assert.Equal(t, r.Members(), r.Node(r.Leader()).Voters())

	joiner := r.Add()
	r.awaitEvent("publish s 2 1")
	r.snapshot()
	r.requireOwnEvents(joiner, 4)
}
