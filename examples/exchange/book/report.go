package book

import "strconv"

// Report is one thing that an order caused. Fields that its Event does not use are zero.
type Report struct {
	ID       OrderID
	Maker    OrderID // of a Trade: the resting order
	Price    int64
	Quantity int64
	Event    Event
	Side     Side
	Reason   Reason // of a Rejected
}

// Event is the kind of a Report.
type Event uint8

// Clients decode the values of Event and Reason: never renumber them.
const (
	Accepted  Event = 1 // a New as entered, before its trades
	Modified  Event = 2 // a Modify as entered, before its trades
	Trade     Event = 3 // the taker's ID and Side, the maker's Price, the Quantity filled
	Cancelled Event = 4 // the Quantity that a Cancel removed, or that was left of an IOC order
	Reduced   Event = 5 // the Quantity left after a Reduce, 0 if the order is gone
	Rejected  Event = 6 // ID and Reason only; the book is unchanged
)

var eventNames = [...]string{
	Accepted:  "accepted",
	Modified:  "modified",
	Trade:     "trade",
	Cancelled: "cancelled",
	Reduced:   "reduced",
	Rejected:  "rejected",
}

func (e Event) String() string {
	if e < Accepted || e > Rejected {
		return "event " + strconv.Itoa(int(e))
	}
	return eventNames[e]
}

// Reason says why an order was rejected.
type Reason uint8

// The reasons for a rejection.
const (
	NoReason            Reason = 0
	NotResting          Reason = 1
	DuplicateID         Reason = 2
	Malformed           Reason = 3 // for whoever decodes orders; the book never gives it
	UnknownAction       Reason = 4
	UnknownSide         Reason = 5
	UnknownTimeInForce  Reason = 6
	PriceNotPositive    Reason = 7
	PriceTooLarge       Reason = 8
	QuantityNotPositive Reason = 9
	QuantityTooLarge    Reason = 10
	ValueOverflows      Reason = 11
	BookFull            Reason = 12
)

var reasonTexts = [...]string{
	NoReason:            "",
	NotResting:          "order is not resting",
	DuplicateID:         "order id is already resting",
	Malformed:           "message has the wrong length",
	UnknownAction:       "unknown action",
	UnknownSide:         "unknown side",
	UnknownTimeInForce:  "unknown time in force",
	PriceNotPositive:    "price is not positive",
	PriceTooLarge:       "price is too large",
	QuantityNotPositive: "quantity is not positive",
	QuantityTooLarge:    "quantity is too large",
	ValueOverflows:      "price times quantity overflows",
	BookFull:            "book is full",
}

func (r Reason) String() string {
	if int(r) >= len(reasonTexts) {
		return "reason " + strconv.Itoa(int(r))
	}
	return reasonTexts[r]
}
