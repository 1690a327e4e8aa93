// Package streamstore keeps a replica's published events in Pebble.
//
// The agent only copies chunks into a batch, which one goroutine commits once they are confirmed. Readers see nothing
// before it is durable, so no crash, and no new build after it, can change an event that a subscriber has had.
package streamstore

import (
	"errors"
	"io/fs"
	"log/slog"
	"math"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/measure"
)

// Options say where a store lives, and whose it is.
type Options struct {
	FS          vfs.FS
	Dir         string
	Incarnation lockstep.Incarnation
	Logger      *slog.Logger
}

// Store is one replica's streams. Any goroutine may read; the agent appends; one other goroutine trims, and one fills.
type Store struct {
	db      database
	wake    chan struct{}
	stopped chan struct{}
	writes  measure.Writes
	// grown wakes Retain.
	grown chan struct{}
	// hasSurplus is set by Retain.
	hasSurplus atomic.Bool

	mu sync.Mutex
	// committed is signalled after each commit, when the allowance changes, and at a failure or Close.
	committed sync.Cond
	streams   map[string]*state
	// holed has every stream with a hole, and perhaps some whose holes have been filled.
	holed map[string]*state
	// meta is as it will be after the next commit, and durable is as the last one left it.
	meta, durable meta
	// pending is the changes since the last commit began, which have touched the streams in dirty.
	pending *commit
	dirty   []*state
	// held is the chunks that wait to be released, in order. Their heldBytes are in pending, which does not stage them.
	held      []staged
	heldBytes int
	// oldest is no later than any durable chunk, but for those that Trim is looking at. It spares Trim a walk over what
	// it has deleted.
	oldest    int64
	allowance allowance
	// views counts those that are open.
	views int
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
	// cleared is a number up to which Trim has deleted every chunk, and no hole remains. It is not stored.
	cleared uint64
	// held counts the events beyond next.
	held uint64
}

var errClosed = errors.New("the stream store is closed")

// ErrSlow says that a reader needs a commit which the disk has not finished in time.
var ErrSlow = errors.New("the disk of the streams is too slow")

// Open reads the store, if there is one.
func Open(o Options) (*Store, error) {
	s := &Store{
		db: database{options: o}, wake: make(chan struct{}, 1), stopped: make(chan struct{}), streams: map[string]*state{}, holed: map[string]*state{},
		meta: meta{Version: formatVersion, Incarnation: o.Incarnation}, pending: new(commit), watches: map[string]*watch{},
		oldest: math.MinInt64, grown: make(chan struct{}, 1), allowance: allowance{limit: unlimited},
	}
	s.committed.L = &s.mu
	if _, err := o.FS.Stat(o.Dir); !errors.Is(err, fs.ErrNotExist) {
		if err := s.load(); err != nil {
			s.db.close()
			return nil, s.db.explain(err)
		}
	}
	go s.commitLoop()
	return s, nil
}

func (s *Store) load() error {
	db, err := s.db.open()
	if err != nil {
		return err
	}
	iter, err := db.NewIter(&pebble.IterOptions{LowerBound: []byte{headSpace}, UpperBound: []byte{timeSpace}})
	if err != nil {
		return err
	}
	for ok := iter.Last(); ok && err == nil; ok = iter.Prev() {
		if iter.Key()[0] != headSpace {
			s.meta, err = decodeMeta(iter.Value(), s.db.options)
			continue
		}
		st := s.state(string(iter.Key()[1:]))
		st.next, err = decodeRecord(iter.Value())
		st.durable, s.holed[st.name] = st.next, st
	}
	if err := errors.Join(err, iter.Close()); err != nil {
		return err
	}
	if err := checkCommits(db, s.meta.Commits); err != nil {
		return err
	}
	if s.meta.KeyBytes == 0 && s.meta.Bytes > 0 {
		if s.meta.KeyBytes, err = countKeyBytes(db); err != nil {
			return err
		}
	}
	s.durable = s.meta
	return s.db.dropUnfinished(db, s.streams)
}

func (s *Store) state(name string) *state {
	st := s.streams[name]
	if st == nil {
		st = &state{name: name}
		s.streams[name] = st
	}
	return st
}

// fail stops the store with an error, unless it has failed before, and returns its first failure.
func (s *Store) fail(err error) error {
	s.db.failure.Set(err)
	signal(s.wake)
	return s.Err()
}

// Paths lists the directory, and a file that stays in it, once there is a database.
func (s *Store) Paths() []string {
	if s.db.handle.Load() == nil {
		return nil
	}
	return s.db.paths
}

// Writes counts the commits.
func (s *Store) Writes() measure.WriteCounts { return s.writes.Read() }

// Err is why the store has stopped working, or nil.
func (s *Store) Err() error { return s.db.err() }

// Close commits what is pending. Nothing may be reading, trimming or filling.
func (s *Store) Close() {
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	signal(s.wake)
	<-s.stopped
	s.db.close()
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
