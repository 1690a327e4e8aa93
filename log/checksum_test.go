package log

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheCombinedChecksumIsThePlainOne(t *testing.T) {
	rng := seeded(t)
	data := make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{byte(rng.Uint32())}).Read(data)
	const edge = combineBytes - recordOverhead
	for range 200 {
		s, offset := salt(rng.Uint64()), rng.Int64N(1<<40)
		var body []byte
		for range rng.IntN(5) {
			size := []int{0, rng.IntN(300), edge - 1, edge, edge + 1, rng.IntN(len(data))}[rng.IntN(6)]
			record, at := make([]byte, recordOverhead+size), offset+int64(len(body))
			putRecord(record, &Entry{Key: rng.Uint64(), Data: data[len(data)-size:]}, s, at)
			require.True(t, isRecord(record, s, at), "a record with %d bytes", size)
			body = append(body, record...)
		}
		require.Equal(t, s.sum(offset, body), s.sumRecords(offset, body))
	}
}
