package streamstore

import (
	"time"

	"github.com/cockroachdb/pebble/v2"
)

const (
	// A commit costs a sync, which competes with the log's. So it waits for commitInterval, or for
	// commitBytes, unless a reader is waiting.
	commitInterval = 250 * time.Millisecond
	commitBytes    = 8 << 20
	// A batch is written three times: to the WAL, by a flush and by a compaction. So a stream that brings
	// tableBytes to one commit gets a table of its own, which is written once and ingested.
	tableBytes = 1 << 20
	// Above busyRate bytes a second, even a waiting reader waits up to maxPause, for commits of that size.
	busyRate = 16 << 20
	maxPause = 25 * time.Millisecond
)

// commit is the changes that become durable together.
type commit struct {
	batch  pebble.Batch
	chunks []byte
	staged []staged
	// weight is the size of the staged chunks with their keys, and batched is the part of it that goes through the WAL.
	weight, batched int64
	// oldest is the time of the earliest staged chunk, if there is one.
	oldest int64
	// These are set when it begins.
	meta    meta
	changes []change
}

type staged struct {
	state      *state
	start, end int
	atEnd      bool
}

// add copies a chunk, which goes at the stream's end or else into a hole.
func (c *commit) add(st *state, chunk []byte, atEnd bool) staged {
	c.chunks = append(c.chunks, chunk...)
	return staged{state: st, start: len(c.chunks) - len(chunk), end: len(c.chunks), atEnd: atEnd}
}

func (c *commit) chunk(item staged) []byte { return c.chunks[item.start:item.end] }

func (c *commit) isLarge() bool { return len(c.chunks) >= commitBytes || c.batched >= commitBytes }

// change is a stream as a commit leaves it.
type change struct {
	state  *state
	record record
	// ownTable is set if the chunks appended to the stream go into a table of their own, and not into the batch.
	ownTable bool
}

// getsTable is false for a stream without a head, since only one with a head is searched for what a crash has left unfinished.
func (st *state) getsTable() bool { return st.appended >= tableBytes && st.durable.Last > 0 }

// commitLoop is the committing goroutine. It alternates between two commits: one is written while the other fills.
func (s *Store) commitLoop() {
	defer close(s.stopped)
	ticker := time.NewTicker(commitInterval)
	defer ticker.Stop()
	for spare, closed := new(commit), false; !closed; {
		select {
		case <-s.wake:
		case <-ticker.C:
		}
		var c *commit
		c, closed = s.begin(spare)
		if c == nil {
			continue
		}
		begun := s.writes.Begin()
		s.finish(c, s.db.apply(c))
		s.writes.End(begun)
		if size := len(c.chunks); !c.isLarge() && !closed {
			time.Sleep(min(time.Duration(size)*time.Second/busyRate, maxPause) - time.Since(begun))
		}
		c.reset()
		spare = c
	}
}

// begin returns nil if there is nothing to commit.
func (s *Store) begin(spare *commit) (c *commit, closed bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer s.committed.Broadcast()
	if len(s.dirty) == 0 || s.Err() != nil {
		return nil, s.closed
	}
	c = s.pending
	for _, st := range s.dirty {
		c.changes = append(c.changes, change{state: st, record: st.next, ownTable: st.getsTable()})
		st.dirty, st.appended = false, 0
	}
	for i, item := range s.held {
		s.held[i] = spare.add(item.state, c.chunk(item), true)
	}
	s.meta.Commits++
	c.meta, s.pending, s.dirty, s.begun = s.meta, spare, s.dirty[:0], s.begun+1
	return c, s.closed
}

func (s *Store) finish(c *commit, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer s.committed.Broadcast()
	if err != nil {
		s.db.failure.Set(err)
		return
	}
	s.done, s.durable = s.done+1, c.meta
	if len(c.staged) > 0 {
		s.oldest = min(s.oldest, c.oldest)
	}
	s.allowance.stored += c.weight
	if s.allowance.stored >= s.allowance.measureAt {
		signal(s.grown)
	}
	for _, change := range c.changes {
		change.state.durable = change.record
		if w := s.watches[change.state.name]; w != nil {
			close(w.changed)
			delete(s.watches, change.state.name)
		}
	}
}

func (c *commit) reset() {
	c.batch.Reset()
	c.chunks, c.staged, c.changes = c.chunks[:0], c.staged[:0], c.changes[:0]
	c.weight, c.batched = 0, 0
	if cap(c.chunks) > 2*maxPendingBytes {
		c.chunks = nil
	}
}
