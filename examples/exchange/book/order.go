package book

import (
	"math"
	"math/bits"
)

// Limits on orders. They decide what is rejected, so every replica must be built with the same values.
const (
	// MaxPrice is the highest price, in ticks.
	MaxPrice = 1_000_000_000_000_000
	// MaxQuantity is the largest quantity.
	MaxQuantity = 1_000_000_000_000_000
	// MaxResting is the most orders that rest at once. It bounds memory, and the reports of one sweep,
	// which must all fit in the sender's outbox.
	MaxResting = 5_000_000
)

// OrderID names an order. The sender chooses it, and may use it again once that order is gone.
type OrderID uint64

// Action is what an Order asks for.
type Action uint8

// The values of Action, Side and TimeInForce are in logs and snapshots: never renumber them.
const (
	New    Action = 1 // enter a limit order; uses every field
	Cancel Action = 2 // remove a resting order; uses ID
	Modify Action = 3 // cancel and enter again as a day order; uses ID, Side, Price and Quantity
	Reduce Action = 4 // take Quantity off, keeping priority; uses ID and Quantity
)

// Side tells buying from selling.
type Side uint8

// The two sides.
const (
	Buy  Side = 1
	Sell Side = 2
)

// String returns "buy" or "sell", and "" for anything else.
func (s Side) String() string {
	switch s {
	case Buy:
		return "buy"
	case Sell:
		return "sell"
	}
	return ""
}

func (s Side) opposite() Side { return Buy + Sell - s }

// TimeInForce says what becomes of the part of a new order that cannot trade at once.
type TimeInForce uint8

// The two times in force.
const (
	Day TimeInForce = 1 // it rests
	IOC TimeInForce = 2 // it is cancelled
)

// Order is one instruction to the book. Fields that its Action does not use are ignored.
type Order struct {
	ID          OrderID
	Price       int64
	Quantity    int64
	Action      Action
	Side        Side
	TimeInForce TimeInForce
}

// flaw returns why no book would take o, or NoReason.
func (o Order) flaw() Reason {
	switch o.Action {
	case New:
		if o.TimeInForce != Day && o.TimeInForce != IOC {
			return UnknownTimeInForce
		}
		return o.termsFlaw()
	case Modify:
		return o.termsFlaw()
	case Reduce:
		return o.quantityFlaw()
	case Cancel:
		return NoReason
	}
	return UnknownAction
}

// termsFlaw also bounds price times quantity. A trade is worth no more than its maker, so whoever
// settles one can compute its value in an int64.
func (o Order) termsFlaw() Reason {
	switch {
	case o.Side != Buy && o.Side != Sell:
		return UnknownSide
	case o.Price <= 0:
		return PriceNotPositive
	case o.Price > MaxPrice:
		return PriceTooLarge
	}
	if reason := o.quantityFlaw(); reason != NoReason {
		return reason
	}
	if high, low := bits.Mul64(uint64(o.Price), uint64(o.Quantity)); high != 0 || low > math.MaxInt64 {
		return ValueOverflows
	}
	return NoReason
}

func (o Order) quantityFlaw() Reason {
	switch {
	case o.Quantity <= 0:
		return QuantityNotPositive
	case o.Quantity > MaxQuantity:
		return QuantityTooLarge
	}
	return NoReason
}
