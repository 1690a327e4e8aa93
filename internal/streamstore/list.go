package streamstore

import (
	"cmp"
	"context"
	"encoding/binary"
	"maps"
	"slices"
	"time"

	"github.com/cockroachdb/pebble/v2"

	"github.com/lockstep-rsm/lockstep"
)

// List describes every stream that has a released event, in the order of the names. It reads a key for each chunk, which
// can take seconds, and may fail with ErrSlow.
func (s *Store) List(ctx context.Context) ([]lockstep.StreamInfo, error) {
	if err := s.syncForReader(); err != nil {
		return nil, err
	}
	streams := s.ranges()
	if len(streams) == 0 {
		return nil, nil
	}
	iter, err := s.db.handle.Load().NewIter(&pebble.IterOptions{LowerBound: []byte{timeSpace}, UpperBound: []byte{timeSpace + 1}})
	if err != nil {
		return nil, s.fail(err)
	}
	for ok := iter.First(); ok && ctx.Err() == nil; ok = iter.Next() {
		nanos, name, last := splitTimeKey(iter.Key())
		if info := streams[name]; info != nil && info.First <= last && last <= info.Last {
			size, _ := binary.Uvarint(iter.Value())
			info.LastTime = time.Unix(0, nanos).UTC()
			info.FirstTime, info.Bytes = cmp.Or(info.FirstTime, info.LastTime), info.Bytes+int64(size)
		}
	}
	if err := iter.Close(); err != nil {
		return nil, s.fail(err)
	}
	list := make([]lockstep.StreamInfo, 0, len(streams))
	for _, name := range slices.Sorted(maps.Keys(streams)) {
		list = append(list, *streams[name])
	}
	return list, ctx.Err()
}

// ranges has the numbers of the durable events.
func (s *Store) ranges() map[string]*lockstep.StreamInfo {
	s.mu.Lock()
	defer s.mu.Unlock()
	streams := map[string]*lockstep.StreamInfo{}
	for name, st := range s.streams {
		r := st.durable
		if r.Last == 0 {
			continue
		}
		info := &lockstep.StreamInfo{Name: name, First: r.Gone + 1, Last: r.Last}
		for _, hole := range r.holes {
			info.Missing += max(hole.Last, r.Gone) - max(hole.After, r.Gone)
		}
		streams[name] = info
	}
	return streams
}
