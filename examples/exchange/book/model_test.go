package book

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

// naiveBook is the rules written the plainest way: resting orders in one list, oldest first.
type naiveBook []Order

func (n *naiveBook) apply(o Order) []Report {
	i := slices.IndexFunc(*n, func(r Order) bool { return r.ID == o.ID })
	switch {
	case o.Action != Cancel && o.Quantity <= 0:
		return []Report{{Event: Rejected, ID: o.ID, Reason: QuantityNotPositive}}
	case o.Action == New && i >= 0:
		return []Report{{Event: Rejected, ID: o.ID, Reason: DuplicateID}}
	case o.Action == New:
		return n.enter(o, Accepted)
	case i < 0:
		return []Report{{Event: Rejected, ID: o.ID, Reason: NotResting}}
	case o.Action == Reduce:
		r := (*n)[i]
		return []Report{{Event: Reduced, ID: r.ID, Side: r.Side, Price: r.Price, Quantity: n.take(i, o.Quantity)}}
	}
	r := (*n)[i]
	n.take(i, r.Quantity)
	if o.Action == Cancel {
		return []Report{{Event: Cancelled, ID: r.ID, Side: r.Side, Price: r.Price, Quantity: r.Quantity}}
	}
	o.TimeInForce = Day
	return n.enter(o, Modified)
}

func (n *naiveBook) enter(o Order, event Event) []Report {
	reports := []Report{{Event: event, ID: o.ID, Side: o.Side, Price: o.Price, Quantity: o.Quantity}}
	cheaper := func(a, b int64) bool { return o.Side == Buy && a < b || o.Side == Sell && a > b }
	for o.Quantity > 0 {
		best := -1
		for i, r := range *n {
			if r.Side != o.Side && !cheaper(o.Price, r.Price) && (best < 0 || cheaper(r.Price, (*n)[best].Price)) {
				best = i
			}
		}
		if best < 0 {
			break
		}
		maker := (*n)[best]
		fill := min(o.Quantity, maker.Quantity)
		reports = append(reports, Report{Event: Trade, ID: o.ID, Side: o.Side, Price: maker.Price, Quantity: fill, Maker: maker.ID})
		o.Quantity -= fill
		n.take(best, fill)
	}
	if o.Quantity > 0 && o.TimeInForce == IOC {
		reports = append(reports, Report{Event: Cancelled, ID: o.ID, Side: o.Side, Price: o.Price, Quantity: o.Quantity})
	} else if o.Quantity > 0 {
		*n = append(*n, o)
	}
	return reports
}

func (n *naiveBook) take(i int, quantity int64) (left int64) {
	left = max((*n)[i].Quantity-quantity, 0)
	(*n)[i].Quantity = left
	if left == 0 {
		*n = slices.Delete(*n, i, i+1)
	}
	return left
}

func TestBookAgreesWithANaiveOneAcrossRestores(t *testing.T) {
	for seed := range uint64(40) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			ids, prices := 5+random.Uint64N(400), 1+random.Int64N(60)
			actions := []Action{New, New, New, New, Cancel, Modify, Modify, Reduce}

			var naive naiveBook
			restored, unbroken := Empty(), Empty()
			for step := range 4000 {
				o := day(OrderID(random.Uint64N(ids)), Buy+Side(random.IntN(2)), 1+random.Int64N(prices), random.Int64N(40)-1)
				o.Action = actions[random.IntN(len(actions))]
				if o.Side == Sell {
					o.Price += prices * 2 / 3
				}
				if random.IntN(6) == 0 {
					o.TimeInForce = IOC
				}
				if want, got := naive.apply(o), apply(restored, o); !slices.Equal(want, got) {
					require.Equal(t, want, got, "step %d: %+v", step, o)
				}
				unbroken.Apply(o, ignore)

				if random.IntN(200) == 0 {
					snapshot := snapshotOf(t, restored)
					require.Equal(t, snapshotOf(t, unbroken), snapshot, "step %d", step)
					var err error
					restored, err = Restore(bytes.NewReader(snapshot))
					require.NoError(t, err, "step %d", step)
					require.Equal(t, len(naive), restored.Len(), "step %d", step)
				}
			}
		})
	}
}
