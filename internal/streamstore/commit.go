package streamstore

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"io/fs"
	"math"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lockstep-rsm/lockstep/internal/disk"
	"github.com/lockstep-rsm/lockstep/internal/stream"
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

	tableName = "ingest.tmp"
)

// commit is the changes that become durable together.
type commit struct {
	batch  pebble.Batch
	chunks []byte
	staged []staged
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

// change is a stream as a commit leaves it.
type change struct {
	state  *state
	record record
	// ownTable is for its chunks at the end.
	ownTable bool
}

func (s *Store) write() {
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
		begun := time.Now()
		s.finish(c, s.apply(c))
		if size := len(c.chunks); size < commitBytes && !closed {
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
		// Only a stream that has a head is searched for what a crash has left unfinished.
		c.changes = append(c.changes, change{state: st, record: st.next, ownTable: st.appended >= tableBytes && st.durable.Last > 0})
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
		s.failure.Set(err)
		return
	}
	s.done++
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
	if cap(c.chunks) > 2*maxPendingBytes {
		c.chunks = nil
	}
}

// apply writes the tables first. No reader looks beyond a head, so the batch decides. It ignores the errors
// of Set, which has none for a batch without an index.
func (s *Store) apply(c *commit) (err error) {
	db := s.db.Load()
	if db == nil {
		if db, err = s.openDatabase(); err != nil {
			return err
		}
	}
	var key, value []byte
	ingested := map[*state]bool{}
	for _, change := range c.changes {
		key, value = append(append(key[:0], headSpace), change.state.name...), change.record.appendTo(value[:0])
		_ = c.batch.Set(key, value, nil)
		if change.ownTable {
			if err := s.ingest(db, c, change.state); err != nil {
				return cmp.Or(s.failure.Err(), disk.Failedf("adding a table to %s: %w", s.options.Dir, err))
			}
			ingested[change.state] = true
		}
	}
	for _, item := range c.staged {
		chunk := c.chunk(item)
		header := stream.Peek(chunk)
		key = chunkKey(key[:0], item.state.name, header.Last())
		if !item.atEnd || !ingested[item.state] {
			_ = c.batch.Set(key, chunk, nil)
		}
		key, value = timeKey(key[:0], header.Time, item.state.name, header.Last()), binary.AppendUvarint(value[:0], uint64(len(chunk)))
		_ = c.batch.Set(key, value, nil)
	}
	if value, err = binary.Append(value[:0], binary.LittleEndian, c.meta); err != nil {
		return err
	}
	_ = c.batch.Set(metaKey, value, nil)
	_ = c.batch.Set(commitKey(c.meta.Commits), nil, nil)
	if c.meta.Commits == 1 {
		_ = c.batch.Set(commitKey(0), nil, nil)
	} else {
		_ = c.batch.Delete(commitKey(c.meta.Commits-1), nil)
	}
	return cmp.Or(db.Apply(&c.batch, pebble.Sync), s.failure.Err())
}

func (s *Store) ingest(db *pebble.DB, c *commit, st *state) error {
	path := s.options.FS.PathJoin(s.options.Dir, tableName)
	file, err := s.options.FS.Create(path, vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	s.file.Start(file)
	table := sstable.NewWriter(&s.file, s.tables)
	var key []byte
	for _, item := range c.staged {
		if item.state == st && item.atEnd && err == nil {
			header := stream.Peek(c.chunk(item))
			key = chunkKey(key[:0], st.name, header.Last())
			err = table.Set(key, c.chunk(item))
		}
	}
	if err = errors.Join(err, table.Close(), file.Close()); err != nil {
		return err
	}
	return db.Ingest(context.Background(), []string{path})
}

// dropUnfinished removes the chunks of a commit that got no further than its tables.
func (s *Store) dropUnfinished(db *pebble.DB) error {
	if err := s.options.FS.Remove(s.options.FS.PathJoin(s.options.Dir, tableName)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return disk.Failedf("tidying %s: %w", s.options.Dir, err)
	}
	iter, err := db.NewIter(nil)
	if err != nil {
		return err
	}
	var unfinished pebble.Batch
	for name, st := range s.streams {
		from, to := chunkKey(nil, name, st.durable.Last+1), chunkKey(nil, name, math.MaxUint64)
		iter.SetBounds(from, to)
		if iter.First() {
			_ = unfinished.DeleteRange(from, to, nil)
		} else if iter.Error() != nil {
			break
		}
	}
	if err := iter.Close(); err != nil || unfinished.Empty() {
		return err
	}
	return cmp.Or(db.Apply(&unfinished, pebble.Sync), s.failure.Err())
}
