package streamstore

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/cockroachdb/pebble/v2"

	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/stream"
)

// A commit costs a sync, which competes with the log's. So it waits for commitInterval, or for
// commitBytes, unless a reader is waiting.
const (
	commitInterval = 100 * time.Millisecond
	commitBytes    = 768 << 10
	// maxPendingBytes is where the agent waits for the disk.
	maxPendingBytes = 16 << 20
)

// Join notes as missing whatever an image covers and the store does not.
func (s *Store) Join(position ids.Position, time int64, heads map[string]uint64) ids.Position {
	s.mu.Lock()
	defer s.mu.Unlock()
	if position <= s.meta.Through {
		return s.meta.Through
	}
	for name, last := range heads {
		if st := s.state(name); last > st.next.Last {
			st.next.holes = append(slices.Clip(st.next.holes), Hole{After: st.next.Last, Last: last, Time: time})
			st.next.Last, s.meta.Through, s.holed[name] = last, position, st
			s.touch(st)
		}
	}
	signal(s.wake)
	return s.meta.Through
}

// Reconcile returns the number of each stream's last event, and warns if a replay has come to others.
func (s *Store) Reconcile(replayed map[string]uint64) map[string]uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	heads := make(map[string]uint64, len(s.streams))
	for name, st := range s.streams {
		if st.next.Last > 0 {
			heads[name] = st.next.Last
		}
	}
	if !maps.Equal(heads, replayed) {
		s.options.Logger.Warn("in replaying the log, this build published other events than were stored; the stored ones stand",
			"position", s.meta.Through)
	}
	return heads
}

// Append copies the chunks of one entry, which are committed together.
func (s *Store) Append(chunks []stream.Output) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.awaitRoom(); err != nil {
		return err
	}
	for _, out := range chunks {
		st, c := s.state(out.Stream), stream.Peek(out.Chunk)
		if c.Events.First != st.next.Last+1 {
			return s.fail(fmt.Errorf("stream %q ends with event %d, and entry %d publishes event %d", out.Stream, st.next.Last, c.Entry, c.Events.First))
		}
		s.put(st, out.Chunk)
		if st.next.Last, s.meta.Through = c.Last(), c.Entry; s.watches[out.Stream] != nil {
			signal(s.wake)
		}
	}
	if s.pending.Len() >= commitBytes {
		signal(s.wake)
	}
	return nil
}

func (s *Store) awaitRoom() error {
	for s.pending.Len() > maxPendingBytes && s.usable() == nil {
		s.committed.Wait()
	}
	return s.usable()
}

func (s *Store) usable() error {
	if s.closed {
		return errClosed
	}
	return s.Err()
}

// put ignores the errors of Set, which has none for a batch without an index.
func (s *Store) put(st *state, chunk []byte) {
	c := stream.Peek(chunk)
	s.key = chunkKey(s.key[:0], st.name, c.Last())
	_ = s.pending.Set(s.key, chunk, nil)
	var size [binary.MaxVarintLen64]byte
	s.key = timeKey(s.key[:0], c.Time, st.name, c.Last())
	_ = s.pending.Set(s.key, binary.AppendUvarint(size[:0], uint64(len(chunk))), nil)
	s.meta.Bytes, s.oldest = s.meta.Bytes+int64(len(chunk)), min(s.oldest, c.Time)
	s.touch(st)
}

func (s *Store) touch(st *state) {
	if !st.dirty {
		st.dirty, s.dirty = true, append(s.dirty, st)
	}
}

// Sync returns once every change made before it is durable.
func (s *Store) Sync() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	target := s.begun
	if len(s.dirty) > 0 {
		target++
	}
	for signal(s.wake); s.done < target && s.usable() == nil; {
		s.committed.Wait()
	}
	return s.usable()
}

// change is a stream as a commit leaves it.
type change struct {
	state  *state
	record record
}

func (s *Store) write() {
	defer close(s.stopped)
	ticker := time.NewTicker(commitInterval)
	defer ticker.Stop()
	spare, changes := new(pebble.Batch), []change(nil)
	for closed := false; !closed; {
		select {
		case <-s.wake:
		case <-ticker.C:
		}
		s.mu.Lock()
		if closed = s.closed; len(s.dirty) > 0 && s.Err() == nil {
			spare, changes = s.commit(spare, changes[:0])
		}
		s.committed.Broadcast()
		s.mu.Unlock()
	}
}

// commit gives up the lock while it writes. It returns the batch and the list, for use again.
func (s *Store) commit(spare *pebble.Batch, changes []change) (*pebble.Batch, []change) {
	batch, meta := s.pending, s.meta
	for _, st := range s.dirty {
		st.dirty, changes = false, append(changes, change{st, st.next})
	}
	s.pending, s.dirty, s.begun = spare, s.dirty[:0], s.begun+1
	s.committed.Broadcast()

	s.mu.Unlock()
	err := s.apply(batch, meta, changes)
	batch.Reset()
	s.mu.Lock()

	if err != nil {
		s.failure.Set(err)
		return batch, changes
	}
	s.done++
	for _, c := range changes {
		c.state.durable = c.record
		if w := s.watches[c.state.name]; w != nil {
			close(w.changed)
			delete(s.watches, c.state.name)
		}
	}
	return batch, changes
}

func (s *Store) apply(batch *pebble.Batch, m meta, changes []change) (err error) {
	db := s.db.Load()
	if db == nil {
		if db, err = s.openDatabase(); err != nil {
			return err
		}
	}
	var key, value []byte
	for _, c := range changes {
		key, value = append(append(key[:0], headSpace), c.state.name...), c.record.appendTo(value[:0])
		_ = batch.Set(key, value, nil)
	}
	if value, err = binary.Append(value[:0], binary.LittleEndian, m); err != nil {
		return err
	}
	_ = batch.Set(metaKey, value, nil)
	return cmp.Or(db.Apply(batch, pebble.Sync), s.failure.Err())
}
