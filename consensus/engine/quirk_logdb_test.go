package engine

import (
	"math"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/lni/dragonboat/v4/raftio"
	pb "github.com/lni/dragonboat/v4/raftpb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/log"
)

type testDB struct {
	*logDB
	t     *testing.T
	fs    *vfs.MemFS
	syncs *int
}

func openDB(t *testing.T, fs *vfs.MemFS) testDB {
	if fs == nil {
		fs = vfs.NewCrashableMem()
		require.NoError(t, log.Create(log.Options{FS: fs, Dir: "/log"}))
	}
	syncs := new(int)
	l, err := log.Open(log.Options{Dir: "/log", CacheBytes: 1, FS: errorfs.Wrap(fs, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpFileSyncData {
			*syncs++
		}
		return nil
	}))})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, l.Close()) })
	db := &logDB{log: l, guard: &trusting{}, failure: unheard()}
	require.NoError(t, db.load(hostDirectory{}))
	return testDB{logDB: db, t: t, fs: fs, syncs: syncs}
}

// save returns how many syncs the step took.
func (db testDB) save(u pb.Update) int {
	before := *db.syncs
	require.NoError(db.t, db.saveStep(&u))
	return *db.syncs - before
}

func (db testDB) afterPowerCut() testDB { return openDB(db.t, db.fs.CrashClone(vfs.CrashCloneCfg{})) }

func entries(count, size int) (all []pb.Entry) {
	for i := range uint64(count) {
		all = append(all, pb.Entry{Index: i + 1, Term: 1, Type: pb.EncodedEntry, Key: i + 2, ClientID: i + 3, SeriesID: i + 4, RespondedTo: i + 5, Cmd: make([]byte, size)})
	}
	return all
}

func TestAStepTakesOneSyncAndACommitAloneNone(t *testing.T) {
	db := openDB(t, nil)
	_, err := db.ReadRaftState(shard, 1, 0)
	require.ErrorIs(t, err, raftio.ErrNoSavedLog)

	assert.Equal(t, 1, db.save(pb.Update{State: pb.State{Term: 1}, EntriesToSave: entries(5, 10)}))
	assert.Equal(t, 0, db.save(pb.Update{}))
	assert.Equal(t, 0, db.save(pb.Update{State: pb.State{Term: 1, Commit: 2}}))
	assert.Equal(t, 1, db.save(pb.Update{State: pb.State{Term: 1, Vote: 3, Commit: 2}}))
	assert.Equal(t, 0, db.save(pb.Update{State: pb.State{Term: 1, Vote: 3, Commit: 3}}))
	assert.Equal(t, 1, db.save(pb.Update{CommittedEntries: []pb.Entry{{Index: 3, Type: pb.ConfigChangeEntry}}}))

	db = db.afterPowerCut()
	state, err := db.ReadRaftState(shard, 1, 0)
	require.NoError(t, err)
	assert.Equal(t, raftio.RaftState{State: pb.State{Term: 1, Vote: 3, Commit: 3}, FirstIndex: 1, EntryCount: 5}, state)
	got, _, err := db.IterateEntries(nil, 0, shard, 1, 1, 6, math.MaxUint64)
	require.NoError(t, err)
	assert.Equal(t, entries(5, 10), got)
}

func TestALongReadIsCutShortAndSaysSo(t *testing.T) {
	db := openDB(t, nil)
	db.save(pb.Update{State: pb.State{Term: 1}, EntriesToSave: entries(10, 300<<10)})
	got, size, err := db.IterateEntries(nil, 0, shard, 1, 1, 11, 64<<20)
	require.NoError(t, err)
	assert.Len(t, got, 4)
	assert.Greater(t, size, uint64(64<<20))
}

func TestAReceivedSnapshotVoidsTheLogAndALocalOneDoesNot(t *testing.T) {
	db := openDB(t, nil)
	db.save(pb.Update{State: pb.State{Term: 1}, EntriesToSave: entries(9, 1)})
	require.NoError(t, db.SaveSnapshots([]pb.Update{{Snapshot: pb.Snapshot{Index: 4, Term: 1, Filepath: "local"}}}))
	state, err := db.afterPowerCut().ReadRaftState(shard, 1, 4)
	require.NoError(t, err)
	assert.Equal(t, raftio.RaftState{State: pb.State{Term: 1, Commit: 4}, FirstIndex: 5, EntryCount: 5}, state)

	db.save(pb.Update{State: pb.State{Term: 2, Commit: 6}, Snapshot: pb.Snapshot{Index: 6, Term: 2, Filepath: "received"}})
	db = db.afterPowerCut()
	state, err = db.ReadRaftState(shard, 1, 6)
	require.NoError(t, err)
	assert.Zero(t, state.EntryCount)
	snapshot, err := db.GetSnapshot(shard, 1)
	require.NoError(t, err)
	assert.Equal(t, "received", snapshot.Filepath)
}
