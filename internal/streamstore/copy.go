package streamstore

import (
	"cmp"
	"errors"
	"io"
	"io/fs"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/disk"
	"github.com/lockstep-rsm/lockstep/internal/store"
	"github.com/lockstep-rsm/lockstep/internal/stream"
)

// View is the streams as one commit left them. Nothing is trimmed until Close, since that would give no space back.
type View struct {
	// Through is the last entry whose events it has.
	Through lockstep.Position
	// Incomplete counts the streams with holes.
	Incomplete int
	// db is nil if nothing has been published.
	db pebble.Reader
	// store is nil for a stopped node's view.
	store *Store
}

// View covers all that was released before the call. Close it before the store.
func (s *Store) View() (*View, error) {
	if err := s.Sync(); err != nil {
		return new(View), err
	}
	return s.DurableView()
}

// DurableView covers what is durable already. Close it before the store.
func (s *Store) DurableView() (*View, error) {
	if s.db.handle.Load() == nil {
		return new(View), nil
	}
	s.countViews(1)
	v, err := newView(s.db.options, s.db.handle.Load().NewSnapshot())
	if err != nil {
		s.countViews(-1)
		return nil, err
	}
	v.store = s
	return v, nil
}

// countViews changes the number of open views, and returns it.
func (s *Store) countViews(change int) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.views += change
	return s.views
}

// OpenView reads a stopped node's streams, and changes nothing on disk. The caller keeps the node out.
func OpenView(o Options) (*View, error) {
	if names, err := o.FS.List(o.Dir); errors.Is(err, fs.ErrNotExist) || (err == nil && len(names) == 0) {
		return new(View), nil
	}
	db, err := store.OpenPebble(unlockedFS{o.FS}, o.Dir, &pebble.Options{ReadOnly: true, MaxOpenFiles: 64}, new(store.Failure), o.Logger)
	if errors.Is(err, pebble.ErrDBDoesNotExist) {
		return new(View), nil // the node stopped as it was making it
	} else if err != nil {
		return nil, err
	}
	return newView(o, db)
}

// unlockedFS takes away what opening a database changes even if it is read-only.
type unlockedFS struct{ vfs.FS }

func (unlockedFS) Lock(string) (io.Closer, error)     { return disk.Nowhere(), nil }
func (unlockedFS) MkdirAll(string, fs.FileMode) error { return nil }
func (unlockedFS) OpenDir(string) (vfs.File, error)   { return disk.Nowhere(), nil }

func newView(o Options, db pebble.Reader) (*View, error) {
	v := &View{db: db}
	var m meta
	value, closer, err := db.Get(metaKey)
	if err == nil {
		m, err = decodeMeta(value, o)
		err = errors.Join(err, closer.Close())
	} else if errors.Is(err, pebble.ErrNotFound) {
		err = nil
	}
	v.Through = m.Through
	if err == nil {
		err = cmp.Or(checkCommits(db, m.Commits), v.eachHead(func(_ string, r record) error {
			v.Incomplete += min(len(r.holes), 1)
			return nil
		}))
	}
	if err != nil {
		return nil, errors.Join(err, v.Close())
	}
	return v, nil
}

func (v *View) each(from, to []byte, visit func(key, value []byte) error) error {
	if v.db == nil {
		return nil
	}
	iter, err := v.db.NewIter(&pebble.IterOptions{LowerBound: from, UpperBound: to})
	if err != nil {
		return err
	}
	for ok := iter.First(); ok && err == nil; ok = iter.Next() {
		var value []byte
		value, err = iter.ValueAndErr()
		if err == nil {
			err = visit(iter.Key(), value)
		}
	}
	return cmp.Or(iter.Close(), err)
}

func (v *View) eachHead(visit func(string, record) error) error {
	return v.each([]byte{headSpace}, []byte{headSpace + 1}, func(key, value []byte) error {
		r, err := decodeRecord(value)
		if err != nil {
			return err
		}
		return visit(string(key[1:]), r)
	})
}

// Export gives every stream to a sink. Events in holes are reported as trimmed.
func (v *View) Export(to stream.Sink) error {
	return v.eachHead(func(name string, r record) error {
		for _, hole := range r.holes {
			r.markGone(hole.Last, hole.Time)
		}
		if err := to.Stream(stream.Extent{Name: name, Last: r.Last, Gone: r.Gone, GoneTime: r.GoneTime}); err != nil {
			return err
		}
		return v.each(chunkKey(nil, name, 0), append(chunkKey(nil, name, r.Last), 0), func(_, chunk []byte) error { return to.Chunk(chunk) })
	})
}

// Close ends the view.
func (v *View) Close() error {
	if v.db == nil {
		return nil
	}
	if v.store != nil {
		defer v.store.countViews(-1)
	}
	return v.db.Close()
}

// Import fills a new store with the events through an entry: of each stream, those up to its number in heads.
// The store is fit for use only once Sync has returned after the last.
func (s *Store) Import(through lockstep.Position, heads map[string]uint64) stream.Sink {
	return &importer{store: s, through: through, heads: heads}
}

type importer struct {
	store   *Store
	through lockstep.Position
	heads   map[string]uint64
	// state is nil during a stream that is left out.
	state *state
}

func (im *importer) Stream(e stream.Extent) error {
	s, last := im.store, im.heads[e.Name]
	s.mu.Lock()
	defer s.mu.Unlock()
	im.state = nil
	if last > 0 {
		im.state, s.meta.Through = s.state(e.Name), im.through
		im.state.next.head = head{Last: last, Gone: min(e.Gone, last), GoneTime: e.GoneTime}
		s.markDirty(im.state)
	}
	return s.usable()
}

func (im *importer) Chunk(chunk []byte) error {
	s := im.store
	s.mu.Lock()
	defer s.mu.Unlock()
	err := s.awaitRoom()
	if c := stream.Peek(chunk); err == nil && im.state != nil && c.Last() <= im.state.next.Last {
		s.stage(s.pending.add(im.state, chunk, true))
	}
	return err
}
