package streamstore

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/cockroachdb/pebble/v2"

	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/stream"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

// watch is the readers that wait for one stream's next commit.
type watch struct {
	changed chan struct{}
	readers int
}

// Watch returns a channel that is closed when the stream may have events after a number. Call forget
// when the wait is over.
func (s *Store) Watch(name string, after uint64) (changed <-chan struct{}, forget func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	st := cmp.Or(s.streams[name], &unpublished)
	if st.durable.Last > after {
		ready := make(chan struct{})
		close(ready)
		return ready, func() {}
	}
	if st.next.Last > after {
		signal(s.wake)
	}
	w := s.watches[name]
	if w == nil {
		w = &watch{changed: make(chan struct{})}
		s.watches[name] = w
	}
	w.readers++
	return w.changed, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		w.readers--
		if w.readers == 0 && s.watches[name] == w {
			delete(s.watches, name)
		}
	}
}

// unpublished stands for a stream without events, so that readers' names take no memory. It never changes.
var unpublished state

// records returns a stream's durable record, and the one that the next commit will write. A reader fetches the durable one
// before it reads the database. An event that this promises can then be missing only if it has been trimmed meanwhile,
// which the next record shows if it is fetched after the read.
func (s *Store) records(name string) (durable, next record) {
	s.mu.Lock()
	defer s.mu.Unlock()
	st := cmp.Or(s.streams[name], &unpublished)
	return st.durable, st.next
}

// scan gives do an iterator over a stream's chunks, up to an event. Any error is the store's failure.
func (s *Store) scan(name string, last uint64, do func(*pebble.Iterator) error) error {
	iter, err := s.db.handle.Load().NewIter(&pebble.IterOptions{LowerBound: chunkKey(nil, name, 0), UpperBound: append(chunkKey(nil, name, last), 0)})
	if err == nil {
		err = do(iter)
		err = cmp.Or(iter.Close(), err)
	}
	if err != nil {
		return s.fail(err)
	}
	return s.Err()
}

// Read appends consecutive chunks, of which the first has the event after a number. The place is Found,
// after the last of them. If there are none it is Found if the event is yet to come, and otherwise says why not.
func (s *Store) Read(name string, after uint64, into []byte) ([]byte, wire.Place, error) {
	durable, _ := s.records(name)
	place := wire.Place{Outcome: schema.OutcomeFound, After: after}
	if after >= durable.Last {
		return into, place, s.Err()
	}
	err := s.scan(name, durable.Last, func(iter *pebble.Iterator) error {
		last, resumes := after, durable.Last
		for ok := iter.SeekGE(chunkKey(nil, name, after+1)); ok && len(into) < stream.ChunkBytes; ok = iter.Next() {
			chunk, err := iter.ValueAndErr()
			if err != nil {
				return err
			}
			c := stream.Peek(chunk)
			if c.Events.First-1 > last {
				resumes = c.Events.First - 1
				break
			}
			into, last = append(into, chunk...), c.Last()
		}
		var err error
		place.After = last
		if last == after && iter.Error() == nil {
			place, err = s.absent(name, durable, after, resumes)
		}
		return err
	})
	return into, place, err
}

// absent says why no chunk has the event after a number. The next one that is stored follows resumes.
func (s *Store) absent(name string, durable record, after, resumes uint64) (wire.Place, error) {
	for _, hole := range durable.holes {
		if hole.After <= after && after < hole.Last {
			return wire.Place{Outcome: schema.OutcomeLacking, After: resumes}, nil
		} else if hole.After > after {
			resumes = min(resumes, hole.After)
		}
	}
	if _, next := s.records(name); after >= next.Gone {
		return wire.Place{}, fmt.Errorf("event %d of stream %q is missing", after+1, name)
	}
	return wire.Place{Outcome: schema.OutcomeTrimmed, After: resumes}, nil
}

// Locate finds the place before the first released event at or after a time, or else after the last. It may fail with ErrSlow.
func (s *Store) Locate(name string, time int64) (wire.Place, error) {
	durable, next := s.records(name)
	if durable.Last < next.Last {
		if err := s.syncForReader(); err != nil {
			return wire.Place{}, err
		}
		durable, _ = s.records(name)
	}
	// Stored events up to before are earlier than the time, and those after from are not.
	before, from := uint64(0), durable.Last
	if durable.Last > 0 {
		err := s.scan(name, durable.Last, func(iter *pebble.Iterator) error {
			for high := from; before < high; {
				middle := before + (high-before)/2
				if !iter.SeekGE(chunkKey(nil, name, middle+1)) {
					high = middle
					continue
				}
				chunk, err := iter.ValueAndErr()
				if err != nil {
					return err
				}
				if c := stream.Peek(chunk); c.Time < time {
					before = c.Last()
				} else {
					from = c.Events.First - 1
					high = min(middle, from)
				}
			}
			return nil
		})
		if err != nil {
			return wire.Place{}, err
		}
	}
	_, next = s.records(name)
	overlaps := func(h Hole) bool { return h.Last > before && h.After < from }
	between := func(h Hole) bool { return overlaps(h) && h.Time >= time }
	switch {
	case before < from && next.Gone <= before && !slices.ContainsFunc(durable.holes, overlaps):
		return wire.Place{}, s.fail(fmt.Errorf("event %d of stream %q is missing", before+1, name))
	case slices.ContainsFunc(durable.holes, between):
		return wire.Place{Outcome: schema.OutcomeLacking, After: from}, nil
	case before < from && next.Gone > before && next.GoneTime >= time:
		return wire.Place{Outcome: schema.OutcomeTrimmed, After: from}, nil
	}
	return wire.Place{Outcome: schema.OutcomeFound, After: from}, nil
}

// Last is the number of a stream's last event that has been released.
func (s *Store) Last(name string) uint64 {
	_, next := s.records(name)
	return next.Last
}

// Find returns the chunk that has an event which has been released, unless it has been trimmed or is in a hole.
// It may fail with ErrSlow.
func (s *Store) Find(name string, number uint64) (chunk stream.Chunk, found bool, _ error) {
	if durable, _ := s.records(name); durable.Last < number {
		if err := s.syncForReader(); err != nil {
			return chunk, false, err
		}
	}
	chunks, _, err := s.Read(name, number-1, nil)
	if err != nil || len(chunks) == 0 {
		return chunk, false, err
	}
	first, _ := stream.Split(chunks)
	return stream.Peek(first), true, nil
}
