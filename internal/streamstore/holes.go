package streamstore

import (
	"fmt"
	"slices"

	"github.com/lockstep-rsm/lockstep/internal/stream"
)

// Holes returns the first hole of each stream that has one.
func (s *Store) Holes() map[string]Hole {
	s.mu.Lock()
	defer s.mu.Unlock()
	holes := map[string]Hole{}
	for name, st := range s.holed {
		if len(st.next.holes) > 0 {
			holes[name] = st.next.holes[0]
		} else if len(st.durable.holes) == 0 {
			delete(s.holed, name)
		}
	}
	return holes
}

// Incomplete counts the streams in which a reader can meet a hole.
func (s *Store) Incomplete() (count int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, st := range s.holed {
		if len(st.next.holes)+len(st.durable.holes) > 0 {
			count++
		}
	}
	return count
}

// Fill stores another replica's chunks at the start of a stream's first hole, and ignores those beyond it.
func (s *Store) Fill(name string, chunks []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.awaitRoom(); err != nil {
		return err
	}
	st := s.state(name)
	for hole := st.next.holes[0]; len(chunks) > 0 && hole.After < hole.Last; {
		chunk, rest, err := stream.Cut(chunks)
		if err != nil {
			return err
		}
		c := stream.Peek(chunk)
		if c.Events.First != hole.After+1 || c.Last() > hole.Last {
			return fmt.Errorf("events %d to %d of stream %q do not fit a hole from %d to %d; the replicas have published differently",
				c.Events.First, c.Last(), name, hole.After+1, hole.Last)
		}
		s.stage(s.pending.add(st, chunk, false))
		st.next.closeHole(c.Last())
		hole.After, chunks = c.Last(), rest
	}
	return nil
}

// GiveUp stops waiting for the events of a stream's first hole, up to and including a number. They then count as trimmed.
func (s *Store) GiveUp(name string, through uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	st := s.state(name)
	hole := st.next.holes[0]
	st.next.markGone(min(through, hole.Last), hole.Time)
	st.next.closeHole(through)
	s.markDirty(st)
}

func (r *record) closeHole(through uint64) {
	r.holes = slices.Clone(r.holes)
	if through >= r.holes[0].Last {
		r.holes = r.holes[1:]
	} else {
		r.holes[0].After = through
	}
}

func (h *head) markGone(through uint64, time int64) {
	if h.Gone == 0 {
		h.GoneTime = time
	}
	h.Gone, h.GoneTime = max(h.Gone, through), max(h.GoneTime, time)
}
