package run

import (
	"bytes"
	"math"
	"testing"

	"github.com/stretchr/testify/require"
)

// A run that passes Check can be cut into its items, and comes out of a queue as it went in.
func FuzzRun(f *testing.F) {
	f.Add([]byte{1, 0, 0, 0, 'a', 0, 0, 0, 0, 2, 0, 0, 0, 'b', 'c'}, uint32(3), uint8(5))
	f.Add([]byte{0xFF, 0xFF, 0xFF, 0xFF}, uint32(math.MaxUint32), uint8(0))
	f.Fuzz(func(t *testing.T, data []byte, count uint32, step uint8) {
		const largest = 100
		r := Run{First: 1, Count: count, Bytes: data}
		if r.Check(0, largest) != nil {
			return
		}
		var q Queue
		q.AppendRun(r)
		for q.Size() > 0 {
			taken := q.Take(int(step) + 1)
			require.Equal(t, r.First, taken.First)
			for taken.Count > 0 {
				item := r.Next()
				require.LessOrEqual(t, len(item), largest)
				require.True(t, bytes.Equal(item, taken.Next()))
			}
		}
		require.Zero(t, r.Count)
		require.Empty(t, r.Bytes)
	})
}
