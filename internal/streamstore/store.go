// Package streamstore keeps a replica's published events in Pebble.
//
// The agent only copies chunks into a batch, which one goroutine commits once they are confirmed. Readers see nothing
// before it is durable, so no crash, and no new build after it, can change an event that a subscriber has had.
package streamstore

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"math"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lockstep-rsm/lockstep/internal/disk"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/store"
)

// Options say where a store lives, and whose it is.
type Options struct {
	FS          vfs.FS
	Dir         string
	Incarnation ids.Incarnation
	Logger      *slog.Logger
}

// Store is one replica's streams. Any goroutine may read; the agent appends; one other goroutine trims and fills.
type Store struct {
	options Options
	// db is nil until there is something to write, so a service that never publishes has no database.
	db atomic.Pointer[pebble.DB]
	// paths is set before db.
	paths   []string
	failure store.Failure
	wake    chan struct{}
	stopped chan struct{}
	// These two are the committing goroutine's.
	tables sstable.WriterOptions
	file   disk.Uncached

	mu sync.Mutex
	// committed is signalled after each commit, and at a failure or Close.
	committed sync.Cond
	streams   map[string]*state
	// holed has at least the streams with holes.
	holed map[string]*state
	meta  meta
	// pending is the changes since the last commit began, which have touched the streams in dirty.
	pending *commit
	dirty   []*state
	// held is the chunks that wait to be released, in order. Their heldBytes are in pending, which does not stage them.
	held      []staged
	heldBytes int
	// oldest is no later than any chunk. It spares Trim a walk over what it has deleted.
	oldest int64
	// begun and done count the commits.
	begun, done uint64
	watches     map[string]*watch
	closed      bool
}

// state is one stream: as it will be after the next commit, and as readers may see it.
type state struct {
	name          string
	next, durable record
	dirty         bool
	// appended is the size of the pending chunks at its end.
	appended int
	// held counts the events beyond next.
	held uint64
}

var errClosed = errors.New("the stream store is closed")

// Open reads the store, if there is one.
func Open(o Options) (*Store, error) {
	s := &Store{
		options: o, wake: make(chan struct{}, 1), stopped: make(chan struct{}), streams: map[string]*state{}, holed: map[string]*state{},
		meta: meta{Version: formatVersion, Incarnation: o.Incarnation}, pending: new(commit), watches: map[string]*watch{},
		oldest: math.MinInt64,
	}
	s.committed.L = &s.mu
	if _, err := o.FS.Stat(o.Dir); !errors.Is(err, fs.ErrNotExist) {
		if err := s.load(); err != nil {
			s.closeDatabase()
			return nil, s.explain(err)
		}
	}
	go s.write()
	return s, nil
}

func (s *Store) openDatabase() (*pebble.DB, error) {
	// The cache's size includes the memtables.
	options := &pebble.Options{MemTableSize: 8 << 20, MemTableStopWritesThreshold: 4, CacheSize: 40 << 20, MaxOpenFiles: 64}
	// Chunks are written once and read in order, and compressing them would cost more than all the rest.
	options.ApplyCompressionSettings(func() pebble.DBCompressionSettings { return pebble.UniformDBCompressionSettings(sstable.NoCompression) })
	db, err := store.OpenPebble(s.options.FS, s.options.Dir, options, &s.failure, s.options.Logger)
	if err != nil {
		return nil, err
	}
	options.EnsureDefaults()
	s.tables = options.MakeWriterOptions(0, db.TableFormat())
	// Pebble keeps the options file that it has just written until it is opened again.
	described, err := pebble.Peek(s.options.Dir, s.options.FS)
	if err == nil {
		s.paths = []string{s.options.Dir, described.OptionsFilename}
	}
	s.db.Store(db)
	return db, err
}

func (s *Store) closeDatabase() {
	if db := s.db.Load(); db != nil {
		_ = db.Close() // what was written was synced, and a failed write is already the store's failure
	}
}

func (s *Store) load() error {
	db, err := s.openDatabase()
	if err != nil {
		return err
	}
	iter, err := db.NewIter(&pebble.IterOptions{LowerBound: []byte{headSpace}, UpperBound: []byte{timeSpace}})
	if err != nil {
		return err
	}
	for ok := iter.Last(); ok && err == nil; ok = iter.Prev() {
		if iter.Key()[0] != headSpace {
			err = s.loadMeta(iter.Value())
			continue
		}
		st := s.state(string(iter.Key()[1:]))
		st.next, err = decodeRecord(iter.Value())
		st.durable, s.holed[st.name] = st.next, st
	}
	if err := errors.Join(err, iter.Close()); err != nil {
		return err
	}
	if err := s.checkCommits(db); err != nil {
		return err
	}
	return s.dropUnfinished(db)
}

// checkCommits notices commits that are gone from before the latest, as Pebble leaves them when its MANIFEST
// is damaged: key 0 is missing, or one that they deleted is back. Losing only the latest is no worse than a crash.
func (s *Store) checkCommits(db pebble.Reader) error {
	iter, err := db.NewIter(&pebble.IterOptions{LowerBound: []byte{commitSpace}, UpperBound: []byte{commitSpace + 1}})
	if err != nil {
		return err
	}
	var found []uint64
	for ok := iter.First(); ok; ok = iter.Next() {
		found = append(found, binary.BigEndian.Uint64(iter.Key()[1:]))
	}
	if err := iter.Close(); err != nil {
		return err
	}
	if want := []uint64{0, s.meta.Commits}; s.meta.Commits > 0 && !slices.Equal(found, want) {
		return errors.New("the database has lost some of its earlier writes")
	}
	return nil
}

func (s *Store) loadMeta(value []byte) error {
	_, err := binary.Decode(value, binary.LittleEndian, &s.meta)
	switch {
	case len(value) >= 4 && binary.LittleEndian.Uint32(value) > formatVersion:
		return disk.Newer(s.options.Dir, int(binary.LittleEndian.Uint32(value)), formatVersion)
	case err == nil && s.meta.Incarnation != s.options.Incarnation:
		return errors.New("they are of another cluster, or of another incarnation of this one")
	}
	return err
}

func (s *Store) state(name string) *state {
	st := s.streams[name]
	if st == nil {
		st = &state{name: name}
		s.streams[name] = st
	}
	return st
}

func (s *Store) explain(err error) error {
	if errors.Is(err, disk.ErrFailed) || errors.Is(err, disk.ErrNewer) {
		return err
	}
	return fmt.Errorf("the streams in %s cannot be used: %w; start the node again, and if this comes back, "+
		"move that directory away: the node then fetches what other members have, and counts the rest as trimmed", s.options.Dir, err)
}

// fail makes an error the store's last word, and returns that.
func (s *Store) fail(err error) error {
	s.failure.Set(err)
	signal(s.wake)
	return s.Err()
}

// Paths lists the directory, and a file that stays in it, once there is a database.
func (s *Store) Paths() []string {
	if s.db.Load() == nil {
		return nil
	}
	return s.paths
}

// Err is why the store has stopped working, or nil.
func (s *Store) Err() error {
	if err := s.failure.Err(); err != nil {
		return s.explain(err)
	}
	return nil
}

// Close commits what is pending. Nothing may be reading, trimming or filling.
func (s *Store) Close() {
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	signal(s.wake)
	<-s.stopped
	s.closeDatabase()
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
