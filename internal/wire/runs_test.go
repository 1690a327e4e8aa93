package wire

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/internal/run"
)

func TestARunIsLongButItsFrameKeepsToTheProtocolsLimit(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, limit := range []int{1 << 10, 100 << 10, 1 << 20} {
		var q run.Queue
		for range 10 {
			for range random.IntN(400) {
				q.Append(1000)
			}
			q.Append(limit)
		}
		var cursor run.Cursor
		longest := uint32(0)
		for next := uint64(1); next <= q.Last(); {
			r := NextRun(q.Read, &cursor, math.MaxUint64, limit)
			require.Equal(t, next, r.First)
			require.NotZero(t, r.Count)
			require.LessOrEqual(t, len(new(Encoder).Ingress(Ingress{Messages: r})), limit+68<<10)
			next, longest = next+uint64(r.Count), max(longest, r.Count)
		}
		if limit > RunBytes {
			assert.Greater(t, longest, uint32(RunBytes/1024))
		}
	}
}
