package batch

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzReport(f *testing.F) {
	f.Add(Report{Member: 1, Check: Check{Position: 2}, Digest: 3, Trail: []uint32{4, 5}}.Encode())
	f.Add(Report{Member: 1, Check: Check{Position: 2, Image: true}, Digest: 3}.Encode())
	f.Add(new(Encoder).Encode(new(full())))
	f.Fuzz(func(t *testing.T, entry []byte) {
		first, err := DecodeReport(entry)
		if err != nil {
			return
		}
		require.Error(t, new(Batch).Decode(entry), "an entry is of one kind")
		second, err := DecodeReport(first.Encode())
		require.NoError(t, err)
		require.Equal(t, first, second)
	})
}
