package venue

import (
	"cmp"
	"slices"

	"github.com/lockstep-rsm/lockstep/examples/exchange/trading"
)

// naiveBooks is the rules of matching written the plainest way: the live orders in one list, oldest first.
// It has no money, so it is given only the orders that the venue has found funded.
type naiveBooks []naiveOrder

type naiveOrder struct {
	trading.Order
	session Session
}

// match is what the model predicts of a trade.
type match struct {
	MakerAccount    string
	Maker           trading.OrderID
	Price, Quantity int64
}

func (n naiveBooks) find(account string, id trading.OrderID) int {
	return slices.IndexFunc(n, func(r naiveOrder) bool { return r.Account == account && r.ID == id })
}

func (n naiveBooks) without(gone func(naiveOrder) bool) naiveBooks {
	return slices.DeleteFunc(slices.Clone(n), gone)
}

// apply returns the books after an order, its trades, and why it must be rejected, if it must.
func (n naiveBooks) apply(o naiveOrder) (naiveBooks, []match, trading.Reason) {
	i := n.find(o.Account, o.ID)
	switch {
	case o.Action == trading.CancelAll:
		all := o.Instrument == trading.Symbol{}
		return n.without(func(r naiveOrder) bool { return r.Account == o.Account && (all || r.Instrument == o.Instrument) }), nil, 0
	case o.Action == trading.New && i >= 0:
		return n, nil, trading.DuplicateID
	case o.Action == trading.New:
		return n.enter(o)
	case i < 0:
		return n, nil, trading.NotResting
	case o.Action == trading.Reduce && o.Quantity < n[i].Quantity:
		after := slices.Clone(n)
		after[i].Quantity -= o.Quantity
		return after, nil, 0
	}
	again, after := n[i], slices.Delete(slices.Clone(n), i, i+1)
	if o.Action != trading.Modify {
		return after, nil, 0
	}
	again.Side, again.Price, again.Quantity, again.session = o.Side, o.Price, o.Quantity, o.session
	return after.enter(again)
}

func (n naiveBooks) enter(o naiveOrder) (after naiveBooks, matches []match, reason trading.Reason) {
	sign := map[trading.Side]int64{trading.Buy: 1, trading.Sell: -1}[o.Side]
	after = slices.Clone(n)
	var reached []*naiveOrder
	for i, r := range after {
		if r.Instrument == o.Instrument && r.Side != o.Side && (o.Type == trading.Market || sign*r.Price <= sign*o.Price) {
			reached = append(reached, &after[i])
		}
	}
	if o.Type == trading.PostOnly && len(reached) > 0 {
		return n, nil, trading.WouldTrade
	}
	slices.SortStableFunc(reached, func(a, b *naiveOrder) int { return cmp.Compare(sign*a.Price, sign*b.Price) })

	rests := o.Type != trading.Market && (o.TimeInForce == trading.Day || o.TimeInForce == trading.GTT)
	for _, maker := range reached {
		own := maker.Account == o.Account
		if o.Quantity == 0 || own && o.SelfTrade == trading.CancelTaker {
			rests = false
			break
		}
		if own && o.SelfTrade == trading.CancelMaker {
			maker.Quantity = 0
			continue
		}
		fill := min(o.Quantity, maker.Quantity)
		o.Quantity, maker.Quantity = o.Quantity-fill, maker.Quantity-fill
		matches = append(matches, match{maker.Account, maker.ID, maker.Price, fill})
	}
	if o.TimeInForce == trading.FOK && o.Quantity > 0 {
		return n, nil, 0
	}
	if rests {
		after = append(after, o)
	}
	return after.without(func(r naiveOrder) bool { return r.Quantity == 0 }), matches, 0
}
