package run

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func itemOf(number uint64) string { return strings.Repeat(fmt.Sprint(number), int(number%40)) }

func TestAQueueAndItsLaggingViewMatchAModel(t *testing.T) {
	const seed = 3
	t.Log("seed", seed)
	random := rand.New(rand.NewPCG(seed, 0))
	q := NewQueue(10)
	view, cursor := q, q.Head()
	trimmed, read := uint64(10), 0
	for range 20000 {
		switch random.IntN(8) {
		case 0:
			through := trimmed + random.Uint64N(12)
			q.Trim(through)
			trimmed = min(through, q.Last())
			q.Shrink()
			view = q
		case 1:
			view = q
		case 2, 3:
			from, maxBytes := max(cursor.Number, trimmed)+1, random.IntN(300)
			r := view.Read(&cursor, maxBytes)
			require.NoError(t, r.Check(0, 1000))
			require.Equal(t, from, r.First)
			require.True(t, len(r.Bytes) >= maxBytes || cursor.Number == view.Last())
			for taken := 0; r.Count > 0; read++ {
				require.Less(t, taken, maxBytes)
				want := itemOf(r.First)
				require.Equal(t, want, string(r.Next()))
				taken += Overhead + len(want)
			}
		default:
			item := itemOf(q.Last() + 1)
			q.Reserve(Overhead + len(item))
			q.Follow(&view)
			copy(q.Append(len(item)), item)
		}
		size := 0
		for n := trimmed + 1; n <= q.Last(); n++ {
			size += Overhead + len(itemOf(n))
		}
		require.Equal(t, size, q.Size())
	}
	assert.Greater(t, read, 1000)
}

func TestASearchOfALongQueueFindsWhatAWalkWould(t *testing.T) {
	const seed = 4
	t.Log("seed", seed)
	random := rand.New(rand.NewPCG(seed, 0))
	var q Queue
	marked := false
	for range 300 {
		var more Queue
		for n := range random.Uint64N(1000) {
			item := itemOf(q.Last() + 1 + n)
			copy(more.Append(len(item)), item)
		}
		for r := more.Take(1 << 30); r.Count > 0; {
			if random.IntN(200) == 0 {
				q.AppendRun(r)
				break
			}
			item := r.Next()
			copy(q.Append(len(item)), item)
		}
		marked = marked || len(q.marks) > 3
		held := q.Last() - q.Head().Number
		from, maxBytes := q.After(q.Head().Number+random.Uint64N(held+1)), random.IntN(50<<10)
		r := q.Read(&from, maxBytes)
		require.NoError(t, r.Check(0, 1000))
		require.True(t, len(r.Bytes) >= maxBytes || from.Number == q.Last())
		for taken := 0; r.Count > 0; {
			require.Less(t, taken, maxBytes)
			want := itemOf(r.First)
			require.Equal(t, want, string(r.Next()))
			taken += Overhead + len(want)
		}
		q.Trim(q.Head().Number + random.Uint64N(held+held/10+1))
		q.ShrinkTo(random.IntN(1 << 20))
	}
	assert.True(t, marked)
}

func TestCheckRefusesARunThatIsNotWhatItSays(t *testing.T) {
	item := append(binary.LittleEndian.AppendUint32(nil, 3), "abc"...)
	require.NoError(t, Run{Count: 1, Bytes: item}.Check(3, 3))
	assert.ErrorContains(t, Run{Count: 2, Bytes: item}.Check(0, 9), "holds only 1")
	three := slices.Concat(item, item, item)
	require.NoError(t, Run{Count: 3, Bytes: three}.Check(3, 3))
	assert.ErrorContains(t, Run{Count: 2, Bytes: three}.Check(0, 9), "after its last item")
	assert.ErrorContains(t, Run{Count: 4, Bytes: three}.Check(0, 9), "holds only 3")
	assert.ErrorContains(t, Run{First: 1, Count: 3, Bytes: three[:20]}.Check(0, 9), "item 3 ends beyond")
	assert.ErrorContains(t, Run{Count: 0, Bytes: item}.Check(0, 9), "after its last item")
	assert.ErrorContains(t, Run{Count: 1, Bytes: item[:6]}.Check(0, 9), "ends beyond")
	assert.ErrorContains(t, Run{Count: 1, Bytes: item}.Check(0, 2), "outside the limits")
	assert.ErrorContains(t, Run{Count: 1, Bytes: item}.Check(4, 9), "outside the limits")
}
