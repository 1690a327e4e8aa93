package streamstore

import (
	"bytes"
	"cmp"
	"context"
	"slices"

	"github.com/cockroachdb/pebble/v2"
)

const (
	// A compaction's output is on disk beside its input, so one step compacts only a small share of the store.
	minStepBytes = 8 << 20
	maxStepBytes = 64 << 20
	// stepExcises bounds the streams whose tables one step drops, since each costs a sync.
	stepExcises = 16
)

// sweep gives the space of deleted chunks back to the disk. Pebble compacts only to make room for new writes, so it would
// leave them for good in an idle store, and beside a stream whose tables are ingested.
//
// A table that has nothing but deleted chunks of one stream is dropped unread. The others are compacted, in passes over the keys
// that pause whenever little enough is left. It belongs to Retain's goroutine.
type sweep struct {
	store *Store
	// after is the key that this pass has reached, or nil before its first step.
	after []byte
	// deletedBefore is what deleted returned when the pass began.
	deletedBefore int64
	// residue is what the last pass found on disk beyond the live data, and could not remove: the streams' heads, for one.
	// It delays the next pass, which then measures it anew.
	residue int64
}

// step reclaims some space if enough has been deleted, and reports whether to take another.
func (w *sweep) step(ctx context.Context, u usage) (more bool, _ error) {
	s := w.store
	// What a view can see would only be written again.
	if live, _ := s.live(); !w.isWorthwhile(u.data, live) || s.countViews(0) > 0 {
		return false, nil
	}
	db := s.db.handle.Load()
	tables, err := flushedTables(ctx, db)
	if err != nil {
		return false, err
	}
	if dead := w.deadRanges(tables); len(dead) > 0 {
		for _, span := range dead {
			err = cmp.Or(err, db.Excise(ctx, span))
		}
		return true, err
	}
	if w.after == nil {
		w.deletedBefore, w.residue = w.deleted(), 0
	}
	start, last := w.nextRange(tables, min(minStepBytes+u.data/64, maxStepBytes))
	w.after = last
	if last != nil {
		return true, db.Compact(ctx, start, append(slices.Clone(last), 0), false)
	}
	// The pass is over. What was deleted during it may be left, with as much again in tombstones.
	data := s.measure().data
	_, live := s.live()
	w.residue = max(data-live-2*(w.deleted()-w.deletedBefore), 0)
	return w.isWorthwhile(data, live), nil
}

// isWorthwhile reports whether enough of the data on disk can go, given how much is to stay.
func (w *sweep) isWorthwhile(data, live int64) bool { return data-live-w.residue > tolerated(live) }

// deleted grows by the weight of each chunk that is trimmed.
func (w *sweep) deleted() int64 {
	s := w.store
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.allowance.staged - s.meta.Bytes - s.meta.KeyBytes
}

// table is the size and the bounds of one of Pebble's tables.
type table struct {
	bytes             int64
	smallest, largest []byte
}

// flushedTables flushes the memtables, and lists the tables of all levels in the order of their largest keys.
func flushedTables(ctx context.Context, db *pebble.DB) (tables []table, _ error) {
	flushed, err := db.AsyncFlush()
	if err != nil {
		return nil, err
	}
	select {
	case <-flushed:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	levels, err := db.SSTables()
	for _, level := range levels {
		for _, t := range level {
			tables = append(tables, table{bytes: int64(t.Size), smallest: t.Smallest.UserKey, largest: t.Largest.UserKey})
		}
	}
	slices.SortFunc(tables, func(a, b table) int { return bytes.Compare(a.largest, b.largest) })
	return tables, err
}

// events returns the numbers in a table's bounds, if it has only chunks of one stream.
func (t table) events() (name string, low, high uint64, ok bool) {
	name, low, startsWithChunk := splitChunkKey(t.smallest)
	lastName, high, endsWithChunk := splitChunkKey(t.largest)
	return name, low, high, startsWithChunk && endsWithChunk && name == lastName
}

// deadRanges returns, for some streams, a range that has whole tables and no live chunk. An excise takes keys from open
// snapshots too, so there are none while a view is open. One that opens later sees the deletions, which Trim has synced.
func (w *sweep) deadRanges(tables []table) map[string]pebble.KeyRange {
	s := w.store
	s.mu.Lock()
	defer s.mu.Unlock()
	dead := map[string]pebble.KeyRange{}
	for _, t := range tables {
		name, _, high, ok := t.events()
		if !ok || s.views > 0 || high > cmp.Or(s.streams[name], &unpublished).cleared {
			continue
		}
		span, found := dead[name]
		if !found && len(dead) == stepExcises {
			break
		}
		if !found || bytes.Compare(t.smallest, span.Start) < 0 {
			span.Start = t.smallest
		}
		span.End = chunkKey(nil, name, high+1)
		dead[name] = span
	}
	return dead
}

// nextRange covers the next tables that may have deleted keys, up to a size. At the end of a pass, last is nil.
func (w *sweep) nextRange(tables []table, size int64) (start, last []byte) {
	s := w.store
	s.mu.Lock()
	defer s.mu.Unlock()
	oldest := timeKey(nil, s.oldest, "\xff", 0)
	start = []byte{chunkSpace}
	for _, t := range tables {
		name, low, _, ofOneStream := t.events()
		isClean := bytes.Compare(t.smallest, oldest) > 0 || (ofOneStream && low > cmp.Or(s.streams[name], &unpublished).next.Gone)
		switch {
		case last != nil && (isClean || size <= 0):
			return start, last
		case isClean || bytes.Compare(t.largest, w.after) <= 0:
			start = t.largest
		default:
			last, size = t.largest, size-t.bytes
		}
	}
	return start, last
}
