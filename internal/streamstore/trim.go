package streamstore

import (
	"cmp"
	"encoding/binary"
	"slices"

	"github.com/cockroachdb/pebble/v2"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/stream"
)

// One round of trimming ends at either bound.
const (
	trimChunks = 8192
	trimBytes  = 16 << 20
)

// Retention says what to trim: the oldest chunks of all streams, while they are from before a time or the
// store is above a size.
type Retention struct {
	Before   int64
	MaxBytes int64
	// Archive, if set, is given each stream's events before they go, in order. After an error they stay.
	Archive func(name string, events []lockstep.Event) error
	// Incarnation is for their cursors.
	Incarnation lockstep.Incarnation
}

// expired is a chunk that is due to go.
type expired struct {
	name        string
	last        uint64
	time, bytes int64
}

// Trim removes one round of expired chunks, and reports whether there were any. An error is Archive's, or the store's
// failure. It must not be called until what Fill has added is synced.
func (s *Store) Trim(r Retention) (bool, error) {
	if s.db.handle.Load() == nil {
		return false, nil
	}
	due, err := s.due(r)
	if err != nil || len(due) == 0 {
		return false, err
	}
	if r.Archive != nil {
		if err := s.archive(due, r); err != nil {
			return false, err
		}
	}
	s.remove(due)
	return true, s.Sync()
}

func (s *Store) due(r Retention) (due []expired, err error) {
	s.mu.Lock()
	excess, from := s.meta.Bytes-r.MaxBytes, timeKey(nil, s.oldest, "", 0)
	s.mu.Unlock()
	iter, err := s.db.handle.Load().NewIter(&pebble.IterOptions{LowerBound: from, UpperBound: []byte{timeSpace + 1}})
	if err != nil {
		return nil, s.fail(err)
	}
	for ok, bytes := iter.First(), int64(0); ok && len(due) < trimChunks && bytes < trimBytes; ok = iter.Next() {
		time, name, last := splitTimeKey(iter.Key())
		if time >= r.Before && bytes >= excess {
			break
		}
		size, _ := binary.Uvarint(iter.Value())
		due, bytes = append(due, expired{name: name, last: last, time: time, bytes: int64(size)}), bytes+int64(size)
	}
	if err := iter.Close(); err != nil {
		return nil, s.fail(err)
	}
	return due, nil
}

func (s *Store) archive(due []expired, r Retention) error {
	byStream := slices.Clone(due)
	slices.SortStableFunc(byStream, func(a, b expired) int { return cmp.Compare(a.name, b.name) })
	var events []lockstep.Event
	for i, e := range byStream {
		chunk, closer, err := s.db.handle.Load().Get(chunkKey(nil, e.name, e.last))
		if err != nil {
			return s.fail(err)
		}
		for c := stream.Peek(slices.Clone(chunk)); c.Events.Count > 0; {
			events = append(events, c.Next(r.Incarnation))
		}
		_ = closer.Close()
		if i+1 == len(byStream) || byStream[i+1].name != e.name {
			if err := r.Archive(e.name, events); err != nil {
				return err
			}
			events = nil
		}
	}
	return nil
}

// remove takes the time keys one by one too: a range could cover one that the agent has added since.
func (s *Store) remove(due []expired) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var key []byte
	for _, e := range due {
		key = chunkKey(key[:0], e.name, e.last)
		_ = s.pending.batch.DeleteSized(key, uint32(e.bytes), nil)
		key = timeKey(key[:0], e.time, e.name, e.last)
		_ = s.pending.batch.Delete(key, nil)
		s.meta.Bytes -= e.bytes
		st := s.state(e.name)
		st.next.markGone(e.last, e.time)
		s.markDirty(st)
	}
	s.oldest = due[len(due)-1].time
}
