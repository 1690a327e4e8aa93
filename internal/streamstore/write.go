package streamstore

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/stream"
)

const (
	// maxPendingBytes is where the agent waits for the disk. It waits at commitBytes for what goes through the WAL,
	// since a WAL's file keeps its largest size.
	maxPendingBytes = 2 * commitBytes
	// readerPatience is how long a reader waits for a commit.
	readerPatience = time.Second
)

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

func (s *Store) awaitRoom() error {
	for !s.hasRoom() && s.usable() == nil {
		if len(s.dirty) > 0 {
			signal(s.wake)
		}
		s.committed.Wait()
	}
	return s.usable()
}

// hasRoom does not count what is held, which may be waiting for an entry that the agent has yet to read.
func (s *Store) hasRoom() bool {
	full := len(s.pending.chunks)-s.heldBytes > maxPendingBytes || s.pending.batched >= commitBytes
	return (!full || len(s.dirty) == 0) && s.allowance.staged <= s.allowance.limit
}

func (s *Store) usable() error {
	if s.closed {
		return errClosed
	}
	return s.Err()
}

// stage makes a chunk part of the next commit.
func (s *Store) stage(item staged) {
	p, st := s.pending, item.state
	size, keys, at := int64(item.end-item.start), keyBytes(st.name), stream.Peek(p.chunk(item)).Time
	if len(p.staged) == 0 || at < p.oldest {
		p.oldest = at
	}
	p.staged = append(p.staged, item)
	p.weight, p.batched = p.weight+size+keys, p.batched+keys
	switch {
	case !item.atEnd:
		p.batched += size
	case st.getsTable():
		st.appended += int(size)
	default:
		st.appended, p.batched = st.appended+int(size), p.batched+size
		if st.getsTable() {
			p.batched -= int64(st.appended)
		}
	}
	if p.isLarge() {
		signal(s.wake)
	}
	s.meta.Bytes, s.meta.KeyBytes, s.allowance.staged = s.meta.Bytes+size, s.meta.KeyBytes+keys, s.allowance.staged+size+keys
	s.markDirty(st)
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
	signal(s.wake)
	return s.awaitDurable(new(bool))
}

// AwaitCommit is Sync that waits for the next commit instead of bringing it forward, which would make it smaller and dearer.
func (s *Store) AwaitCommit() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.awaitDurable(new(bool))
}

// syncForReader is Sync for one who is better off with another member than behind a disk that hangs.
func (s *Store) syncForReader() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	late := false
	defer time.AfterFunc(readerPatience, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		late = true
		s.committed.Broadcast()
	}).Stop()
	signal(s.wake)
	return s.awaitDurable(&late)
}

// awaitDurable gives up once late is set, under the lock.
func (s *Store) awaitDurable(late *bool) error {
	target := s.begun
	if len(s.dirty) > 0 {
		target++
	}
	for s.done < target && s.usable() == nil {
		if *late {
			return ErrSlow
		}
		s.committed.Wait()
	}
	return s.usable()
}
