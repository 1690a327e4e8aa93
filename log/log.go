package log

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/disk"
	"github.com/lockstep-rsm/lockstep/internal/ids"
)

var (
	// ErrGone reports an entry below the first that the log holds.
	ErrGone = errors.New("log: the entry is no longer held")
	// ErrSuperseded reports that the start of the log moved during a Backfill.
	ErrSuperseded = errors.New("log: the start of the log moved during the backfill")

	errClosed = errors.New("log: closed")
)

// Entry is one Raft entry. The log gives no meaning to any field but Index. Empty Data reads back as nil.
type Entry struct {
	Index                                lockstep.Position
	Term                                 lockstep.Term
	Type                                 uint8
	Key, ClientID, SeriesID, RespondedTo uint64
	Data                                 []byte
}

// State is Raft's hard state.
type State struct {
	Term   lockstep.Term
	Vote   lockstep.MemberID
	Commit lockstep.Position
}

// Marker names Raft's latest snapshot. Data is opaque. Index 0 means that there is none.
type Marker struct {
	Index lockstep.Position
	Term  lockstep.Term
	Data  []byte
}

// Step is what one Append stores, wholly or not at all.
type Step struct {
	// State is the full current state.
	State State
	// Marker replaces the stored one if its Index is higher. Otherwise it is ignored, and so is Install.
	Marker Marker
	// Install says that Marker came from the leader: every entry held so far is void, and the log
	// goes on from Marker.Index+1.
	Install bool
	// Entries are consecutive, and supersede all that the log holds from the first of them on.
	// The log keeps their Data, which the caller must never change.
	Entries []Entry
}

// Options says where a log is and how large its parts are. The sizes may differ from one Open to the next.
type Options struct {
	// FS is the file system; nil means the operating system's.
	FS  vfs.FS
	Dir string
	// SegmentBytes is the size at which a segment is full; 0 means 64 MiB.
	SegmentBytes int64
	// CacheBytes bounds the recent entries kept in memory; 0 means 16 MiB.
	CacheBytes int64
	// Owner is stamped on every file. Open refuses a segment that has another; with 0, it takes the first one's.
	Owner ids.Directory
	// Reached is an earlier result of End, kept elsewhere. Open refuses a log that ends before it,
	// which it could not otherwise tell from one whose last write was torn.
	Reached End
}

// End is a place in the segments up to which every frame is durable.
type End struct {
	Segment uint64 `json:"segment"`
	Offset  int64  `json:"offset"`
}

// Before reports whether e is the earlier.
func (e End) Before(other End) bool {
	return e.Segment < other.Segment || (e.Segment == other.Segment && e.Offset < other.Offset)
}

func (o Options) withDefaults() (Options, error) {
	if o.Dir == "" {
		return o, errors.New("log: no directory given")
	}
	if o.SegmentBytes < 0 || o.CacheBytes < 0 {
		return o, fmt.Errorf("log: SegmentBytes (%d) and CacheBytes (%d) must not be negative", o.SegmentBytes, o.CacheBytes)
	}
	if o.FS == nil {
		o.FS = disk.Private()
	}
	if o.SegmentBytes == 0 {
		o.SegmentBytes = 64 << 20
	}
	if o.CacheBytes == 0 {
		o.CacheBytes = 16 << 20
	}
	return o, nil
}

// Log is an open log. Its locks are taken in the order of their declaration.
type Log struct {
	dir          directory
	segmentBytes int64
	owner        ids.Directory
	skipped      error
	wasSealed    bool

	commit    atomic.Uint64
	committed chan struct{}

	// generation rises, under mu, whenever a held entry stops being held. What was looked up in
	// the index is valid for as long as it stays the same.
	generation atomic.Uint64

	// writeMu is held across the I/O of Append and Close.
	writeMu disk.Mutex
	writer  writer

	// filesMu is held across the I/O that changes where the log starts on disk.
	filesMu disk.Mutex

	// mu is never held across I/O. What it guards describes durable frames only.
	mu       sync.Mutex
	closed   bool
	end      End
	state    State
	marker   Marker
	epoch    lockstep.Position // the marker index of the latest install
	index    index
	cache    cache
	tails    []*file  // in order; together they hold the entries below those of the segments
	segments []*file  // in order; the last is being written
	dropped  []*file  // out of the index but still on disk, in the order in which they must go
	spares   []string // paths of files that wait to become segments
}

func newLog(o Options) *Log {
	return &Log{
		dir:          directory{fs: o.FS, path: o.Dir},
		segmentBytes: o.SegmentBytes,
		owner:        o.Owner,
		committed:    make(chan struct{}, 1),
		cache:        cache{limit: o.CacheBytes},
	}
}

// Close seals the log and closes its files. If an Append has failed, it writes no seal and returns
// that failure. Closing again does nothing.
func (l *Log) Close() error {
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	l.filesMu.Lock()
	defer l.filesMu.Unlock()

	l.mu.Lock()
	again := l.closed
	l.closed = true
	l.generation.Add(1)
	l.mu.Unlock()
	if again {
		return nil
	}

	w := &l.writer
	err := w.failure
	if err == nil {
		err = l.seal()
	}
	w.failure = errClosed
	if w.preparing {
		// A standby that could not be made is no loss to a log that stops here.
		_ = w.collectStandby(true)
	}
	return errors.Join(err, l.closeFiles())
}

func (l *Log) closeFiles() error {
	err := l.writer.pages.queue.Close()
	if f := l.writer.standby; f != nil {
		err = errors.Join(err, f.close())
	}
	for _, files := range [][]*file{l.dropped, l.tails, l.segments} {
		for _, f := range files {
			err = errors.Join(err, f.close())
		}
	}
	return err
}

// State returns the state last stored, with Commit raised to at least the marker's index.
func (l *Log) State() State {
	l.mu.Lock()
	defer l.mu.Unlock()
	s := l.state
	s.Commit = max(s.Commit, l.marker.Index)
	return s
}

// End returns the end of the latest step. It never moves back, and may be called after Close.
func (l *Log) End() End {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.end
}

// Files returns the path of the segment that would come before the oldest, and that of the newest, for
// a caller that finds entries to be missing at either end.
func (l *Log) Files() (beforeOldest, newest string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.dir.name(l.segments[0].number-1, segmentSuffix), l.dir.name(l.end.Segment, segmentSuffix)
}

// Paths lists the files that hold its entries.
func (l *Log) Paths() (paths []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, f := range slices.Concat(l.tails, l.segments) {
		paths = append(paths, f.path)
	}
	return paths
}

// Marker returns a copy of the highest marker stored.
func (l *Log) Marker() Marker {
	l.mu.Lock()
	m := l.marker
	l.mu.Unlock()
	m.Data = bytes.Clone(m.Data)
	return m
}

// Range returns the first and last entry held. The log is empty when last == first-1.
func (l *Log) Range() (first, last lockstep.Position) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.index.first, l.index.end - 1
}

// Header returns the Index, Term and Type of entry i without reading the disk.
func (l *Log) Header(i lockstep.Position) (e Entry, ok bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if i < l.index.first || i >= l.index.end {
		return Entry{}, false
	}
	s := l.index.at(i)
	return Entry{Index: i, Term: s.term, Type: s.entryType()}, true
}

// Bytes returns the stored size of the entries held in (after, through].
func (l *Log) Bytes(after, through lockstep.Position) int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	after, through = max(after, l.index.first-1), min(through, l.index.end-1)
	if after >= through {
		return 0
	}
	return l.index.bytesBefore(through+1) - l.index.bytesBefore(after+1)
}

// Commit raises the commit position to p, if that is higher. It never blocks. The position is not
// stored: it is 0 after every Open.
func (l *Log) Commit(p lockstep.Position) {
	for {
		old := l.commit.Load()
		if uint64(p) <= old || l.commit.CompareAndSwap(old, uint64(p)) {
			break
		}
	}
	select {
	case l.committed <- struct{}{}:
	default:
	}
}

// CommitPosition returns the highest position given to Commit.
func (l *Log) CommitPosition() lockstep.Position { return lockstep.Position(l.commit.Load()) }

// Committed returns the channel that Commit signals. Signals coalesce, so it serves one consumer.
func (l *Log) Committed() <-chan struct{} { return l.committed }
