package batch

import (
	"encoding/binary"
	"testing"

	"github.com/stretchr/testify/require"
)

// encode returns the entry as a log of version 1 has it.
func (r Report) encode() []byte {
	// Both have a fixed size, so neither can fail.
	entry, _ := binary.Append(nil, binary.LittleEndian, reportHeader{reportIdentifier, r.Member, r.Check, r.Digest})
	entry, _ = binary.Append(entry, binary.LittleEndian, r.Trail)
	return entry
}

func FuzzReport(f *testing.F) {
	f.Add(Report{Member: 1, Check: Check{Position: 2}, Digest: 3, Trail: []uint32{4, 5}}.encode())
	f.Add(Report{Member: 1, Check: Check{Position: 2, Image: true}, Digest: 3}.encode())
	f.Add(new(Encoder).Encode(new(full())))
	f.Fuzz(func(t *testing.T, entry []byte) {
		first, err := DecodeReport(entry)
		if err != nil {
			return
		}
		require.Error(t, new(Batch).Decode(entry), "an entry is of one kind")
		second, err := DecodeReport(first.encode())
		require.NoError(t, err)
		require.Equal(t, first, second)
	})
}
