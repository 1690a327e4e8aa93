package streamstore

import (
	"fmt"
	"maps"
	"slices"

	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/stream"
)

// maxPendingBytes is where the agent waits for the disk.
const maxPendingBytes = 2 * commitBytes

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
		s.stage(st, out.Chunk, true)
		if st.next.Last, s.meta.Through = c.Last(), c.Entry; s.watches[out.Stream] != nil {
			signal(s.wake)
		}
	}
	return nil
}

func (s *Store) awaitRoom() error {
	for len(s.pending.chunks) > maxPendingBytes && s.usable() == nil {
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

// stage copies a chunk, which goes at the stream's end or else into a hole.
func (s *Store) stage(st *state, chunk []byte, atEnd bool) {
	p := s.pending
	p.staged = append(p.staged, staged{state: st, start: len(p.chunks), end: len(p.chunks) + len(chunk), atEnd: atEnd})
	if p.chunks = append(p.chunks, chunk...); len(p.chunks) >= commitBytes {
		signal(s.wake)
	}
	if atEnd {
		st.appended += len(chunk)
	}
	s.meta.Bytes, s.oldest = s.meta.Bytes+int64(len(chunk)), min(s.oldest, stream.Peek(chunk).Time)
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
