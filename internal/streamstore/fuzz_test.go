package streamstore

import (
	"bytes"
	"cmp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/internal/stream"
)

// Reading and trimming walk ranges of keys, so no name, number or time may sort into another's place.
func FuzzKeys(f *testing.F) {
	f.Add("a", uint64(1<<64-1), int64(-1), "a ", uint64(0), int64(0))
	f.Add("a", uint64(255), int64(5), "a", uint64(256), int64(5))
	f.Add("é", uint64(1), int64(1<<63-1), "e", uint64(1), int64(-1<<63))
	f.Fuzz(func(t *testing.T, name string, last uint64, time int64, otherName string, otherLast uint64, otherTime int64) {
		if stream.CheckName(name) != nil || stream.CheckName(otherName) != nil {
			return
		}
		order := cmp.Or(strings.Compare(name, otherName), cmp.Compare(last, otherLast))
		require.Equal(t, order, bytes.Compare(chunkKey(nil, name, last), chunkKey(nil, otherName, otherLast)))
		key := timeKey(nil, time, name, last)
		require.Equal(t, cmp.Or(cmp.Compare(time, otherTime), order), bytes.Compare(key, timeKey(nil, otherTime, otherName, otherLast)))
		gotTime, gotName, gotLast := splitTimeKey(key)
		require.Equal(t, []any{time, name, last}, []any{gotTime, gotName, gotLast})
	})
}

// A record is refused, or is all that its bytes say: a hole that was dropped would hide missing events.
func FuzzRecord(f *testing.F) {
	whole := record{head: head{Last: 9, Gone: 2, GoneTime: -3}, holes: []Hole{{After: 4, Last: 5, Time: 6}}}.appendTo(nil)
	f.Add(whole)
	f.Add(whole[:len(whole)-1])
	f.Add(whole[:5])
	f.Fuzz(func(t *testing.T, value []byte) {
		if r, err := decodeRecord(value); err == nil {
			require.Equal(t, value, r.appendTo(nil))
		}
	})
}
