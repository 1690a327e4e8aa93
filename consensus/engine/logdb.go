package engine

import (
	"errors"
	"math"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/lni/dragonboat/v4/config"
	"github.com/lni/dragonboat/v4/raftio"
	pb "github.com/lni/dragonboat/v4/raftpb"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/members"
	"github.com/lockstep-rsm/lockstep/internal/disk"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/measure"
	"github.com/lockstep-rsm/lockstep/internal/store"
	"github.com/lockstep-rsm/lockstep/log"
)

const (
	bootstrapKey = "raft-bootstrap"
	// iterateBytes bounds one read, which runs on the goroutine that sends heartbeats.
	iterateBytes = 1 << 20
)

// logDB is dragonboat's raftio.ILogDB on the segment log, and its own factory.
type logDB struct {
	self       ids.Replica
	log        *log.Log
	store      *store.Store
	fsyncs     *measure.Histogram
	guard      Guard
	failure    *failure
	membership *membershipTracker
	sender     *sender
	commits    *commits

	writes measure.Writes
	// compacted is the highest entry that dragonboat has promised not to read again.
	compacted atomic.Uint64

	// mu makes the step goroutine and the snapshot worker take turns at Append.
	mu disk.Mutex
	// state may be ahead of the log's in its commit index, which needs no write of its own.
	state   log.State
	entries []log.Entry

	// snapshot is the latest that dragonboat takes to be saved. Only after a failure is it ahead of the log's.
	snapshotMu sync.Mutex
	snapshot   pb.Snapshot
}

// load reads the state, and the latest snapshot, from the log.
func (db *logDB) load(dir hostDirectory) error {
	db.state = db.log.State()
	if marker := db.log.Marker(); marker.Index > 0 {
		if err := db.snapshot.Unmarshal(marker.Data); err != nil {
			return err
		}
		db.snapshot.Filepath = dir.snapshotPath(db.snapshot.Filepath)
	}
	return nil
}

func (db *logDB) Create(config.NodeHostConfig, config.LogDBCallback, []string, []string) (raftio.ILogDB, error) {
	return db, nil
}

func (db *logDB) Name() string         { return "lockstep" }
func (db *logDB) BinaryFormat() uint32 { return raftio.PlainLogDBBinVersion }
func (db *logDB) Close() error         { return nil }

func (db *logDB) ListNodeInfo() ([]raftio.NodeInfo, error) {
	return []raftio.NodeInfo{{ShardID: shard, ReplicaID: uint64(db.self)}}, nil
}

// bootstrap stores what dragonboat would at a replica's first start. That would wait for the disk under a lock of its own,
// during which simulated time cannot pass.
func (db *logDB) bootstrap(founders map[uint64]string, joined bool) error {
	if _, err := db.GetBootstrapInfo(shard, 0); !errors.Is(err, raftio.ErrNoBootstrapInfo) {
		return err
	}
	return db.SaveBootstrapInfo(shard, 0, pb.NewBootstrapInfo(joined, pb.ConcurrentStateMachine, founders))
}

func (db *logDB) SaveBootstrapInfo(_, _ uint64, bootstrap pb.Bootstrap) error {
	return db.store.Put(bootstrapKey, pb.MustMarshal(&bootstrap))
}

func (db *logDB) GetBootstrapInfo(_, _ uint64) (bootstrap pb.Bootstrap, err error) {
	var data []byte
	found, err := db.store.Get(bootstrapKey, &data)
	if err != nil {
		return bootstrap, err
	}
	if !found {
		return bootstrap, raftio.ErrNoBootstrapInfo
	}
	err = bootstrap.Unmarshal(data)
	return bootstrap, err
}

// reportTerms gives the guard the first committed entry of each term in a step.
func (db *logDB) reportTerms(committed []pb.Entry) {
	for i := range committed {
		if e := &committed[i]; i == 0 || e.Term != committed[i-1].Term {
			db.guard.Committed(members.Point{Term: lockstep.Term(e.Term), Position: lockstep.Position(e.Index)})
		}
	}
}

func (db *logDB) saveStep(u *pb.Update) error {
	db.mu.Lock()
	defer db.mu.Unlock()
	before := db.state
	if !pb.IsEmptyState(u.State) {
		db.state = log.State{Term: lockstep.Term(u.Term), Vote: lockstep.MemberID(u.Vote), Commit: lockstep.Position(u.Commit)}
	}
	step := log.Step{State: db.state, Marker: markerOf(&u.Snapshot), Install: !pb.IsEmptySnapshot(u.Snapshot)}
	// A commit index that is lost is learned again, but a node must not forget a change of members.
	changesMembers := slices.ContainsFunc(u.CommittedEntries, func(e pb.Entry) bool { return e.Type == pb.ConfigChangeEntry }) &&
		db.log.State().Commit < db.state.Commit
	if len(u.EntriesToSave) == 0 && !step.Install && !changesMembers && before.Term == db.state.Term && before.Vote == db.state.Vote {
		return nil
	}
	step.Entries = db.entries[:0]
	for _, e := range u.EntriesToSave {
		step.Entries = append(step.Entries, log.Entry{
			Index: lockstep.Position(e.Index), Term: lockstep.Term(e.Term), Type: uint8(e.Type),
			Key: e.Key, ClientID: e.ClientID, SeriesID: e.SeriesID, RespondedTo: e.RespondedTo, Data: e.Cmd,
		})
	}
	db.entries = step.Entries
	defer clear(db.entries)
	// Even if this fails, the step goes on to drop the snapshot before, and panics unless it has been replaced.
	defer db.noteSnapshot(step.Marker)
	return db.append(step)
}

// append names no snapshot after a failure, since its file may not be durable.
func (db *logDB) append(step log.Step) error {
	if err := db.failure.err(); err != nil && step.Marker.Index > 0 {
		return err
	}
	begun := db.writes.Begin()
	defer db.writes.End(begun)
	defer db.fsyncs.Since(begun)
	if err := db.log.Append(step); err != nil {
		return err
	}
	return db.guard.Appended(db.log.End())
}

// hasPassed reports whether Raft has left a term, or committed an index, in a step that is over.
func (db *logDB) hasPassed(term, index uint64) bool {
	db.mu.Lock()
	defer db.mu.Unlock()
	return uint64(db.state.Term) > term || uint64(db.state.Commit) >= index
}

func markerOf(s *pb.Snapshot) log.Marker {
	if pb.IsEmptySnapshot(*s) {
		return log.Marker{}
	}
	return log.Marker{Index: lockstep.Position(s.Index), Term: lockstep.Term(s.Term), Data: pb.MustMarshal(s)}
}

// SaveSnapshots records a snapshot that this node has made.
func (db *logDB) SaveSnapshots(updates []pb.Update) error {
	for i := range updates {
		marker := markerOf(&updates[i].Snapshot)
		db.mu.Lock()
		err := db.append(log.Step{State: db.state, Marker: marker})
		db.mu.Unlock()
		if err != nil {
			// Returning nil would have dragonboat delete the snapshot that the log still names.
			db.failure.set(err)
			return errAborted
		}
		db.noteSnapshot(marker)
	}
	return nil
}

// noteSnapshot decodes the marker, for a copy that shares nothing with dragonboat's.
func (db *logDB) noteSnapshot(marker log.Marker) {
	if marker.Index == 0 {
		return
	}
	db.snapshotMu.Lock()
	defer db.snapshotMu.Unlock()
	if uint64(marker.Index) > db.snapshot.Index {
		db.snapshot = pb.Snapshot{}
		pb.MustUnmarshal(&db.snapshot, marker.Data)
	}
}

func (db *logDB) GetSnapshot(_, _ uint64) (pb.Snapshot, error) {
	db.snapshotMu.Lock()
	defer db.snapshotMu.Unlock()
	return db.snapshot, nil
}

func (db *logDB) ReadRaftState(_, _, snapshotIndex uint64) (raftio.RaftState, error) {
	state := db.log.State()
	if state == (log.State{}) {
		return raftio.RaftState{}, raftio.ErrNoSavedLog
	}
	_, last := db.log.Range()
	return raftio.RaftState{
		State:      pb.State{Term: uint64(state.Term), Vote: uint64(state.Vote), Commit: uint64(state.Commit)},
		FirstIndex: snapshotIndex + 1,
		EntryCount: uint64(last) - snapshotIndex,
	}, nil
}

func (db *logDB) IterateEntries(into []pb.Entry, size, _, _, low, high, maxSize uint64) ([]pb.Entry, uint64, error) {
	if low == high {
		return into, size, nil
	}
	// This is how dragonboat asks for a term, which the index knows.
	if header, ok := db.log.Header(lockstep.Position(low)); ok && maxSize == 0 {
		return append(into, pb.Entry{Index: low, Term: uint64(header.Term)}), size + 1, nil
	}
	limit := int(min(maxSize, iterateBytes))
	if maxSize == math.MaxUint64 {
		limit = math.MaxInt // no size is above this one, so a short answer could not be told from a gap
	}
	entries, err := db.log.Entries(lockstep.Position(low), lockstep.Position(high), limit)
	if err != nil {
		db.failure.halt(err)
		entries = db.placeholders(low, high)
	}
	for _, e := range entries {
		into = append(into, pb.Entry{
			Index: uint64(e.Index), Term: uint64(e.Term), Type: pb.EntryType(e.Type),
			Key: e.Key, ClientID: e.ClientID, SeriesID: e.SeriesID, RespondedTo: e.RespondedTo, Cmd: e.Data,
		})
		size += uint64(into[len(into)-1].SizeUpperLimit())
	}
	if uint64(len(entries)) < high-low {
		size = max(size, maxSize+1)
	}
	return into, size, nil
}

// placeholders let a halted step run to its end. They are empty entries, which go nowhere.
func (db *logDB) placeholders(low, high uint64) (entries []log.Entry) {
	for i := lockstep.Position(low); i < lockstep.Position(high); i++ {
		header, _ := db.log.Header(i)
		entries = append(entries, log.Entry{Index: i, Term: header.Term})
	}
	return entries
}

// RemoveEntriesTo is only a hint: images and the agent may still need the entries.
func (db *logDB) RemoveEntriesTo(_, _, index uint64) error {
	raise(&db.compacted, lockstep.Position(index))
	return nil
}

func (db *logDB) CompactEntriesTo(_, _, _ uint64) (<-chan struct{}, error) {
	return nil, errors.ErrUnsupported
}

func (db *logDB) RemoveNodeData(_, _ uint64) error         { return errors.ErrUnsupported }
func (db *logDB) ImportSnapshot(pb.Snapshot, uint64) error { return errors.ErrUnsupported }
