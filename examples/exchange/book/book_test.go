package book_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/examples/exchange/book"
	"github.com/lockstep-rsm/lockstep/examples/exchange/trading"
)

// queue lists the orders that a limit reaches, by their terms.
func queue(b *book.Book[int], side trading.Side, limit int64) (ids []int) {
	for r := b.First(side, limit); r != book.None; r = b.Next(r, limit) {
		ids = append(ids, b.At(r).Terms)
	}
	return ids
}

func TestOrdersComeByPriceThenTime(t *testing.T) {
	b := book.New[int]()
	for id, price := range []int64{101, 100, 100, 103} {
		b.Add(trading.Sell, price, 5, id)
		b.Add(trading.Buy, price-10, 5, id)
	}
	require.Equal(t, []int{1, 2, 0}, queue(b, trading.Sell, 102))
	require.Equal(t, []int{3, 0, 1, 2}, queue(b, trading.Buy, 90))
	require.Empty(t, queue(b, trading.Buy, 94))

	require.Equal(t, []trading.Level{{Price: 100, Quantity: 10}, {Price: 101, Quantity: 5}}, b.Levels(trading.Sell, 0, 2))
	require.Equal(t, []trading.Level{{Price: 91, Quantity: 5}, {Price: 90, Quantity: 10}}, b.Levels(trading.Buy, 92, 9))
}

func TestTakingPartKeepsPriorityAndTakingAllClosesTheLevel(t *testing.T) {
	b := book.New[int]()
	first, _ := b.Add(trading.Sell, 100, 5, 1)
	second, level := b.Add(trading.Sell, 100, 7, 2)
	b.Add(trading.Sell, 101, 1, 3)
	require.Equal(t, trading.Level{Price: 100, Quantity: 12}, level)

	require.Equal(t, trading.Level{Price: 100, Quantity: 8}, b.Take(first, 4))
	require.Equal(t, []int{1, 2, 3}, queue(b, trading.Sell, 101))
	b.Take(second, 7)
	require.Equal(t, trading.Level{Price: 100}, b.Take(first, 1))
	require.Equal(t, []int{3}, queue(b, trading.Sell, 101))
}

// Were any step linear in the size of the book, or in the spread of its prices, this would take minutes.
func TestALargeBookInTheWorstShapes(t *testing.T) {
	const (
		n    = 300_000
		step = trading.MaxPrice / n
	)
	for name, c := range map[string]struct {
		price       func(i int64) int64
		newestFirst bool
	}{
		"one level":         {func(int64) int64 { return 7 }, false},
		"each a new worst":  {func(i int64) int64 { return (n - i) * step }, false},
		"each the new best": {func(i int64) int64 { return (i + 1) * step }, true},
	} {
		t.Run(name, func(t *testing.T) {
			b, refs := book.New[int](), make([]book.Ref, n)
			for i := range refs {
				refs[i], _ = b.Add(trading.Buy, c.price(int64(i)), 1, i)
			}
			for i := 1; i < n; i += 2 {
				b.Take(refs[i], 1)
			}
			for i := 0; i < n; i += 2 {
				want, r := i, b.First(trading.Buy, 1)
				if c.newestFirst {
					want = n - 2 - i
				}
				if got := b.At(r).Terms; got != want {
					require.Equal(t, want, got)
				}
				b.Take(r, 1)
			}
			require.Empty(t, b.Levels(trading.Buy, 0, 1))
		})
	}
}
