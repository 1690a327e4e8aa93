package trading

import (
	"math"
	"math/bits"
)

// Limits on orders. They decide what is rejected, so every replica must be built with the same values.
const (
	// MaxPrice is the highest price, in ticks. A tick is one unit of cash.
	MaxPrice = 1_000_000_000_000_000
	// MaxQuantity is the largest quantity of an order.
	MaxQuantity = 1_000_000_000_000_000
)

// Order is one instruction to the exchange. Fields that its Action does not use are ignored.
type Order struct {
	// Account is empty for the sender's own.
	Account    string
	Instrument Symbol
	ID         OrderID
	Price      int64
	Quantity   int64
	// Expiry is the end of a GTT order, in nanoseconds since 1970.
	Expiry      int64
	Action      Action
	Side        Side
	TimeInForce TimeInForce
	Type        Type
	SelfTrade   SelfTrade
	// CancelOnDisconnect cancels the order when its session disconnects or closes.
	CancelOnDisconnect bool
}

// OrderID names an order within its account. The sender chooses it, and may use it again once that order is gone.
type OrderID uint64

// Action is what an Order asks for.
type Action uint8

// The actions. List, Deposit and Withdraw are the operator's.
const (
	New       Action = 1 // uses every field
	Cancel    Action = 2 // remove the resting order ID
	Modify    Action = 3 // enter it again with a new Side, Price and Quantity, and its other terms as they were
	Reduce    Action = 4 // take Quantity off it, keeping priority
	CancelAll Action = 5 // remove the account's orders, in one Instrument if that is given
	List      Action = 6 // start trading in Instrument
	Deposit   Action = 7 // add Quantity of Instrument, which may be Cash, to Account, opening it if need be
	Withdraw  Action = 8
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

// Opposite returns the side that trades with s.
func (s Side) Opposite() Side { return Buy + Sell - s }

// TimeInForce says what becomes of an order that cannot trade in full at once.
type TimeInForce uint8

// The times in force.
const (
	Day TimeInForce = 1 // what is left rests
	IOC TimeInForce = 2 // what is left is cancelled
	FOK TimeInForce = 3 // none of it trades
	GTT TimeInForce = 4 // what is left rests until Expiry
)

// Type says at which prices an order trades.
type Type uint8

// The types.
const (
	Limit    Type = 0 // at its Price or better
	Market   Type = 1 // at any. It has no Price, and never rests
	PostOnly Type = 2 // only as a maker
)

// SelfTrade says what an order does on meeting a resting one of its own account.
type SelfTrade uint8

// The choices.
const (
	Allow       SelfTrade = 0
	CancelTaker SelfTrade = 1 // what is left of this order is cancelled
	CancelMaker SelfTrade = 2 // the resting order is cancelled, and this one goes on
)

// MayRest reports whether what is left of o after its trades goes in the book.
func (o *Order) MayRest() bool {
	return o.Type != Market && (o.TimeInForce == Day || o.TimeInForce == GTT)
}

// Flaw returns why no exchange would take o, or NoReason.
func (o *Order) Flaw() Reason {
	switch o.Action {
	case New:
		if reason := o.kindFlaw(); reason != NoReason {
			return reason
		}
		return o.termsFlaw(o.Type == Market)
	case Modify:
		return o.termsFlaw(false)
	case Reduce:
		return o.quantityFlaw(MaxQuantity)
	case Deposit, Withdraw:
		return o.quantityFlaw(math.MaxInt64)
	case Cancel, CancelAll, List:
		return NoReason
	}
	return UnknownAction
}

func (o *Order) kindFlaw() Reason {
	switch {
	case o.TimeInForce < Day || o.TimeInForce > GTT:
		return UnknownTimeInForce
	case o.Type > PostOnly:
		return UnknownType
	case o.SelfTrade > CancelMaker:
		return UnknownSelfTrade
	case o.Type == PostOnly && !o.MayRest(), o.Type == Market && o.TimeInForce == GTT:
		return TermsConflict
	case (o.TimeInForce == GTT) != (o.Expiry != 0):
		return ExpiryMisplaced
	}
	return NoReason
}

// termsFlaw also bounds price times quantity. A trade is worth no more than its maker, so its value fits in an int64.
func (o *Order) termsFlaw(atMarket bool) Reason {
	switch {
	case o.Side != Buy && o.Side != Sell:
		return UnknownSide
	case atMarket && o.Price != 0: // Its sender may believe that the price protects it.
		return MarketHasPrice
	case !atMarket && o.Price <= 0:
		return PriceNotPositive
	case o.Price > MaxPrice:
		return PriceTooLarge
	}
	if reason := o.quantityFlaw(MaxQuantity); reason != NoReason {
		return reason
	}
	if high, low := bits.Mul64(uint64(o.Price), uint64(o.Quantity)); high != 0 || low > math.MaxInt64 {
		return ValueOverflows
	}
	return NoReason
}

func (o *Order) quantityFlaw(limit int64) Reason {
	switch {
	case o.Quantity <= 0:
		return QuantityNotPositive
	case o.Quantity > limit:
		return QuantityTooLarge
	}
	return NoReason
}
