package streamstore

import (
	"cmp"
	"encoding/binary"
	"math"
	"slices"

	"github.com/cockroachdb/pebble/v2"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/stream"
)

const (
	// trimKeyBytes bounds one round of trimming, and so its batch.
	trimKeyBytes = 512 << 10
	// archiveBytes bounds a round whose events are read for the archive.
	archiveBytes = 16 << 20
)

// Retention says what to trim: the oldest chunks of all streams, while they are from before a time or the
// store is above a size. Keys count towards the size only beyond the room that withKeys leaves them.
type Retention struct {
	Before   int64
	MaxBytes int64
	// KeepFrom, unless 0, is a time from which chunks stay whatever the limits.
	KeepFrom int64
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

// Trim deletes one round of expired chunks, and reports whether more are due. An error is Archive's, or the store's
// failure. It leaves the disk space to Retain.
func (s *Store) Trim(r Retention) (more bool, _ error) {
	if s.db.handle.Load() == nil || s.countViews(0) > 0 {
		return false, nil
	}
	// From here on, oldest tells of the commits that this round may not see. The size leaves those out too: their chunks may
	// fill a hole, and newer ones must not go in their place.
	s.mu.Lock()
	from, m := s.oldest, s.durable
	s.oldest = math.MaxInt64
	s.mu.Unlock()
	due, next, more, err := s.due(r, from, m)
	if err == nil && r.Archive != nil {
		err = s.archive(due, r)
	}
	if err != nil {
		due, next, more = nil, from, false
	}
	s.remove(due, next)
	if len(due) > 0 {
		err = s.Sync()
	}
	return more, err
}

// due lists a round of chunks from a time on. It also returns the time of the first that stays, and whether that is due too.
func (s *Store) due(r Retention, from int64, m meta) (due []expired, next int64, more bool, _ error) {
	iter, err := s.db.handle.Load().NewIter(&pebble.IterOptions{LowerBound: timeKey(nil, from, "", 0), UpperBound: []byte{timeSpace + 1}})
	if err != nil {
		return nil, 0, false, s.fail(err)
	}
	var bytes, keys int64
	next = math.MaxInt64
	for ok := iter.First(); ok; ok = iter.Next() {
		time, name, last := splitTimeKey(iter.Key())
		more = time < r.Before || meta{Bytes: m.Bytes - bytes, KeyBytes: m.KeyBytes - keys}.exceeds(r.MaxBytes)
		more = more && (r.KeepFrom == 0 || time < r.KeepFrom)
		if !more || keys >= trimKeyBytes || (r.Archive != nil && bytes >= archiveBytes) {
			next = time
			break
		}
		size, _ := binary.Uvarint(iter.Value())
		due = append(due, expired{name: name, last: last, time: time, bytes: int64(size)})
		bytes, keys, more = bytes+int64(size), keys+keyBytes(name), false
	}
	if err := iter.Close(); err != nil {
		return nil, 0, false, s.fail(err)
	}
	return due, next, more, nil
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
func (s *Store) remove(due []expired, next int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var key []byte
	for _, e := range due {
		key = chunkKey(key[:0], e.name, e.last)
		_ = s.pending.batch.DeleteSized(key, uint32(e.bytes), nil)
		key = timeKey(key[:0], e.time, e.name, e.last)
		_ = s.pending.batch.Delete(key, nil)
		s.meta.Bytes, s.meta.KeyBytes = s.meta.Bytes-e.bytes, s.meta.KeyBytes-keyBytes(e.name)
		st := s.state(e.name)
		// A stream's times never fall, so its earlier chunks have gone, unless a hole was or will be filled unseen.
		if e.time < s.oldest && len(st.durable.holes) == 0 {
			st.cleared = e.last
		}
		st.next.markGone(e.last, e.time)
		s.markDirty(st)
	}
	s.oldest = min(s.oldest, next)
}
