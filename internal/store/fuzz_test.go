package store

import (
	"encoding/binary"
	"encoding/json"
	"hash/crc32"
	"testing"

	"github.com/stretchr/testify/require"
)

// Records with a sound checksum are refused by name, or can be changed and stored again.
func FuzzRecords(f *testing.F) {
	f.Add(`{"store":"s","writes":2,"values":{"key":[1,"two"]}}`)
	f.Add(`{"values":null}`)
	f.Fuzz(func(t *testing.T, text string) {
		data := append([]byte{version}, text...)
		first, err := decode(binary.LittleEndian.AppendUint32(data, crc32.Checksum(data, castagnoli)), "the file")
		if err != nil {
			require.ErrorContains(t, err, "the file")
			return
		}
		changed := first.with("new", json.RawMessage("1"))
		data, err = changed.encode()
		require.NoError(t, err)
		second, err := decode(data, "the file")
		require.NoError(t, err)
		require.Len(t, second.Values, len(changed.Values))
		require.Equal(t, changed.Writes, second.Writes)
	})
}
