package streamstore

import (
	"fmt"
	"maps"
	"slices"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/stream"
)

// maxPendingBytes is where the agent waits for the disk.
const maxPendingBytes = 2 * commitBytes

// Join drops what is held, and notes as missing whatever an image covers and the store does not.
func (s *Store) Join(position lockstep.Position, time int64, heads map[string]uint64) lockstep.Position {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, item := range s.held {
		item.state.held = 0
	}
	s.held, s.heldBytes = nil, 0
	if position <= s.meta.Through {
		return s.meta.Through
	}
	for name, last := range heads {
		if st := s.state(name); last > st.next.Last {
			st.next.holes = append(slices.Clip(st.next.holes), Hole{After: st.next.Last, Last: last, Time: time})
			st.next.Last, s.meta.Through, s.holed[name] = last, position, st
			s.markDirty(st)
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
		s.db.options.Logger.Warn("in replaying the log, this build published other events than were stored; the stored ones stand",
			"position", s.meta.Through)
	}
	return heads
}

// Append copies the chunks of one entry, and holds them until Release.
func (s *Store) Append(chunks []stream.Output) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.awaitRoom(); err != nil {
		return err
	}
	for _, out := range chunks {
		st, c := s.state(out.Stream), stream.Peek(out.Chunk)
		if last := st.next.Last + st.held; c.Events.First != last+1 {
			return s.fail(fmt.Errorf("stream %q ends with event %d, and entry %d publishes event %d", out.Stream, last, c.Entry, c.Events.First))
		}
		s.held = append(s.held, s.pending.add(st, out.Chunk, true))
		st.held, s.heldBytes = st.held+uint64(c.Events.Count), s.heldBytes+len(out.Chunk)
	}
	return nil
}

// Release lets the chunks through an entry into the next commit.
func (s *Store) Release(position lockstep.Position) {
	s.mu.Lock()
	defer s.mu.Unlock()
	n := 0
	for ; n < len(s.held); n++ {
		item := s.held[n]
		st, c := item.state, stream.Peek(s.pending.chunk(item))
		if c.Entry > position {
			break
		}
		st.held, s.heldBytes = st.held-uint64(c.Events.Count), s.heldBytes-(item.end-item.start)
		st.next.Last, s.meta.Through = c.Last(), c.Entry
		s.stage(item)
		if s.watches[st.name] != nil {
			signal(s.wake)
		}
	}
	s.held = slices.Delete(s.held, 0, n)
}

// awaitRoom does not count what is held, which may be waiting for an entry that the agent has yet to read.
func (s *Store) awaitRoom() error {
	for len(s.pending.chunks)-s.heldBytes > maxPendingBytes && len(s.dirty) > 0 && s.usable() == nil {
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

// stage makes a chunk part of the next commit.
func (s *Store) stage(item staged) {
	p, size := s.pending, item.end-item.start
	p.staged = append(p.staged, item)
	if len(p.chunks) >= commitBytes {
		signal(s.wake)
	}
	if item.atEnd {
		item.state.appended += size
	}
	s.meta.Bytes, s.oldest = s.meta.Bytes+int64(size), min(s.oldest, stream.Peek(p.chunk(item)).Time)
	s.markDirty(item.state)
}

func (s *Store) markDirty(st *state) {
	if !st.dirty {
		st.dirty, s.dirty = true, append(s.dirty, st)
	}
}

// Sync returns once all that was released, or otherwise changed, before it is durable.
func (s *Store) Sync() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	target := s.begun
	if len(s.dirty) > 0 {
		target++
	}
	signal(s.wake)
	for s.done < target && s.usable() == nil {
		s.committed.Wait()
	}
	return s.usable()
}
