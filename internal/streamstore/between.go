package streamstore

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/cockroachdb/pebble/v2"

	"github.com/lockstep-rsm/lockstep/internal/stream"
)

// ErrHoles says that events which are asked for may be among those that have yet to be fetched.
var ErrHoles = errors.New("some events have yet to be fetched from the other members")

// GoneSince lists the streams of which events from a time on may have been trimmed or given up. It may fail with ErrHoles.
func (v *View) GoneSince(time int64) (gone []stream.Extent, _ error) {
	err := v.eachHead(func(name string, r record) error {
		for _, hole := range r.holes {
			if hole.Time >= time {
				return ErrHoles
			}
		}
		if r.Gone > 0 && r.GoneTime >= time {
			gone = append(gone, stream.Extent{Name: name, Last: r.Last, Gone: r.Gone, GoneTime: r.GoneTime})
		}
		return nil
	})
	return gone, err
}

// Between lends the chunks of all streams from one time through another, oldest first, until visit returns false.
func (v *View) Between(since, until int64, visit func(name string, chunk []byte) bool) error {
	if v.db == nil {
		return nil
	}
	chunks, err := v.db.NewIter(&pebble.IterOptions{LowerBound: []byte{chunkSpace}, UpperBound: []byte{chunkSpace + 1}})
	if err != nil {
		return err
	}
	enough := errors.New("enough")
	var key []byte
	err = v.each(timeKey(nil, since, "", 0), timeKey(nil, until+1, "", 0), func(timeKey, _ []byte) error {
		_, name, last := splitTimeKey(timeKey)
		key = chunkKey(key[:0], name, last)
		if !chunks.SeekGE(key) || string(chunks.Key()) != string(key) {
			return cmp.Or(chunks.Error(), fmt.Errorf("event %d of stream %q is missing", last, name))
		}
		chunk, err := chunks.ValueAndErr()
		if err == nil && !visit(name, chunk) {
			return enough
		}
		return err
	})
	if errors.Is(err, enough) {
		err = nil
	}
	return cmp.Or(chunks.Close(), err)
}
