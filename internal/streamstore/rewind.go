package streamstore

import (
	"cmp"
	"encoding/binary"
	"math"

	"github.com/cockroachdb/pebble/v2"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/stream"
)

// Rewind drops the events of the entries after a position, for a node whose log has lost those. The entries may come
// back, and publish them again, or others may take their place. It must come before any other use of the store.
func (s *Store) Rewind(position lockstep.Position) error {
	db := s.db.handle.Load()
	if db == nil {
		return nil
	}
	var changes pebble.Batch // without an index, it has no errors
	err := s.stageRewind(db, position, &changes)
	if err == nil && !changes.Empty() {
		err = cmp.Or(db.Apply(&changes, pebble.Sync), s.db.failure.Err())
	}
	if err != nil {
		return s.db.explain(err)
	}
	return nil
}

func (s *Store) stageRewind(db *pebble.DB, position lockstep.Position, changes *pebble.Batch) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.meta.Through <= position {
		return nil
	}
	iter, err := db.NewIter(nil)
	if err != nil {
		return err
	}
	for name, st := range s.streams {
		iter.SetBounds(chunkKey(nil, name, 0), chunkKey(nil, name, math.MaxUint64))
		for ok := iter.Last(); ok && stream.Peek(iter.Value()).Entry > position; ok = iter.Prev() {
			chunk := stream.Peek(iter.Value())
			_, _ = changes.Delete(iter.Key(), nil), changes.Delete(timeKey(nil, chunk.Time, name, chunk.Last()), nil)
			st.next.Last, s.meta.Bytes = chunk.Events.First-1, s.meta.Bytes-int64(len(iter.Value()))
			s.meta.KeyBytes -= keyBytes(name)
		}
		err = cmp.Or(err, iter.Error())
		if st.next.Last != st.durable.Last {
			st.durable = st.next
			_ = changes.Set(append([]byte{headSpace}, name...), st.next.appendTo(nil), nil)
		}
	}
	s.meta.Through = position
	s.durable = s.meta
	meta, encodeErr := binary.Append(nil, binary.LittleEndian, s.meta)
	return cmp.Or(err, iter.Close(), encodeErr, changes.Set(metaKey, meta, nil))
}
