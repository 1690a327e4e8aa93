package book

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"
)

func day(id OrderID, side Side, price, quantity int64) Order {
	return Order{Action: New, ID: id, Side: side, Price: price, Quantity: quantity, TimeInForce: Day}
}

func ioc(id OrderID, side Side, price, quantity int64) Order {
	return Order{Action: New, ID: id, Side: side, Price: price, Quantity: quantity, TimeInForce: IOC}
}

func apply(b *Book, orders ...Order) (reports []Report) {
	for _, o := range orders {
		b.Apply(o, func(r Report) { reports = append(reports, r) })
	}
	return reports
}

func bookOf(orders ...Order) *Book {
	b := Empty()
	apply(b, orders...)
	return b
}

func makers(reports []Report) (ids []OrderID) {
	for _, r := range reports {
		if r.Event == Trade {
			ids = append(ids, r.Maker)
		}
	}
	return ids
}

func ignore(Report) {}

func TestTradesGoByPriceThenTimeAtTheMakersPrice(t *testing.T) {
	b := bookOf(day(1, Sell, 101, 5), day(2, Sell, 100, 5), day(3, Sell, 100, 5), day(4, Sell, 103, 5))
	require.Equal(t, []Report{
		{Event: Accepted, ID: 9, Side: Buy, Price: 102, Quantity: 17},
		{Event: Trade, ID: 9, Side: Buy, Price: 100, Quantity: 5, Maker: 2},
		{Event: Trade, ID: 9, Side: Buy, Price: 100, Quantity: 5, Maker: 3},
		{Event: Trade, ID: 9, Side: Buy, Price: 101, Quantity: 5, Maker: 1},
		{Event: Cancelled, ID: 9, Side: Buy, Price: 102, Quantity: 2},
	}, apply(b, ioc(9, Buy, 102, 17)))
	require.Equal(t, 1, b.Len())
}

func TestModifyLosesPriorityAndReduceKeepsIt(t *testing.T) {
	b := bookOf(day(1, Buy, 100, 5), day(2, Buy, 100, 5), day(3, Buy, 100, 5))
	require.Equal(t, []Report{
		{Event: Modified, ID: 1, Side: Buy, Price: 100, Quantity: 4},
		{Event: Reduced, ID: 2, Side: Buy, Price: 100, Quantity: 3},
	}, apply(b, Order{Action: Modify, ID: 1, Side: Buy, Price: 100, Quantity: 4}, Order{Action: Reduce, ID: 2, Quantity: 2}))
	require.Equal(t, []OrderID{2, 3, 1}, makers(apply(b, ioc(9, Sell, 100, 99))))
}

func TestARejectedOrderChangesNothing(t *testing.T) {
	for _, c := range []struct {
		order Order
		want  Reason
	}{
		{Order{ID: 1}, UnknownAction},
		{day(2, 3, 100, 1), UnknownSide},
		{Order{Action: New, ID: 2, Side: Buy, Price: 100, Quantity: 1}, UnknownTimeInForce},
		{day(2, Buy, 0, 1), PriceNotPositive},
		{day(2, Buy, math.MinInt64, 1), PriceNotPositive},
		{day(2, Buy, MaxPrice+1, 1), PriceTooLarge},
		{day(2, Buy, 100, 0), QuantityNotPositive},
		{day(2, Buy, 100, MaxQuantity+1), QuantityTooLarge},
		{day(2, Buy, 1<<32, 1<<31), ValueOverflows},
		{day(2, Buy, 1<<32, 1<<32), ValueOverflows},
		{day(1, Buy, 100, 1), DuplicateID},
		{Order{Action: Cancel, ID: 2}, NotResting},
		{Order{Action: Modify, ID: 1, Side: Sell, Price: 100}, QuantityNotPositive},
		{Order{Action: Reduce, ID: 1, Quantity: -5}, QuantityNotPositive},
	} {
		b := bookOf(day(1, Sell, 100, 5))
		before := snapshotOf(t, b)
		require.Equal(t, []Report{{Event: Rejected, ID: c.order.ID, Reason: c.want}}, apply(b, c.order))
		require.Equal(t, before, snapshotOf(t, b), c.want)
	}
}

func TestAFullBookRefusesOnlyWhatWouldGrowIt(t *testing.T) {
	b := bookOf(day(1, Sell, 100, 5), day(2, Sell, 100, 5))
	b.capacity = 2
	require.Equal(t, BookFull, apply(b, day(3, Sell, 100, 5))[0].Reason)
	require.Equal(t, Modified, apply(b, Order{Action: Modify, ID: 1, Side: Sell, Price: 101, Quantity: 5})[0].Event)
	require.Equal(t, []OrderID{2}, makers(apply(b, ioc(4, Buy, 100, 5))))
	require.Equal(t, Accepted, apply(b, day(3, Sell, 100, 5))[0].Event)
}

// Were any step linear in the size of the book, or in the spread of its prices, this would take minutes.
func TestALargeBookInTheWorstShapes(t *testing.T) {
	const (
		n    = 300_000
		step = MaxPrice / n
	)
	for name, c := range map[string]struct {
		price       func(i int64) int64
		newestFirst bool
	}{
		"one level":         {func(int64) int64 { return 7 }, false},
		"each a new worst":  {func(i int64) int64 { return (n + 1 - i) * step }, false},
		"each the new best": {func(i int64) int64 { return i * step }, true},
	} {
		t.Run(name, func(t *testing.T) {
			b := Empty()
			for i := int64(1); i <= n; i++ {
				b.Apply(day(OrderID(i), Buy, c.price(i), 1), ignore)
			}
			for i := int64(1); i <= n; i += 2 {
				b.Apply(Order{Action: Cancel, ID: OrderID(i)}, ignore)
			}
			filled := makers(apply(b, ioc(0, Sell, 1, n)))
			require.Len(t, filled, n/2)
			for i, id := range filled {
				want := OrderID(2 * (i + 1))
				if c.newestFirst {
					want = n + 2 - want
				}
				if id != want {
					require.Equal(t, want, id, "fill %d", i)
				}
			}
			require.Zero(t, b.Len())
		})
	}
}

// churn returns a step that opens and closes levels, trades and amends, with ids that never repeat,
// in a book that stays at about a thousand orders.
func churn() func() {
	b := Empty()
	var id OrderID
	step := func() {
		id += 3
		price := int64(id * 7919 % 5000)
		b.Apply(day(id, Buy, 1+price, 10), ignore)
		b.Apply(Order{Action: Reduce, ID: id, Quantity: 1}, ignore)
		b.Apply(day(id+1, Sell, 9000, 10), ignore)
		b.Apply(Order{Action: Modify, ID: id + 1, Side: Sell, Price: 6000 + price, Quantity: 5}, ignore)
		b.Apply(ioc(id+2, Buy, 20_000, 6), ignore)
		b.Apply(Order{Action: Cancel, ID: id - 3000}, ignore)
	}
	for range 10_000 {
		step()
	}
	return step
}

func TestASteadyBookDoesNotAllocate(t *testing.T) {
	require.Zero(t, testing.AllocsPerRun(10_000, churn()))
}

func BenchmarkSixOrders(b *testing.B) {
	step := churn()
	b.ReportAllocs()
	for b.Loop() {
		step()
	}
}
