package trading

import "strconv"

// Report tells a session what became of an order. Fields that its Event does not use are zero.
type Report struct {
	Account string
	ID      OrderID
	// Maker is the resting order of a Trade, if OwnMaker is set: another account's ids are never shown.
	Maker    OrderID
	Price    int64
	Quantity int64
	Event    Event
	Side     Side
	Reason   Reason
	OwnMaker bool
}

// Event is the kind of a Report.
type Event uint8

// The events.
const (
	Accepted     Event = 1  // a New as entered, before its trades
	Modified     Event = 2  // a Modify as entered, before its trades
	Trade        Event = 3  // the taker's ID and Side, the maker's Price, the Quantity filled
	Cancelled    Event = 4  // the Quantity that was left, with a Reason unless a Cancel or an IOC asked for it
	Reduced      Event = 5  // the Quantity left after a Reduce, 0 if the order is gone
	Rejected     Event = 6  // ID and Reason only; the order changed nothing
	Filled       Event = 7  // the maker's ID, Side and Price, and the Quantity filled
	Cancelling   Event = 8  // a CancelAll has begun, and none of its orders will trade
	CancelledAll Event = 9  // it has ended
	Done         Event = 10 // a List, or a Deposit or Withdraw of Quantity
)

var eventNames = [...]string{
	Accepted:     "accepted",
	Modified:     "modified",
	Trade:        "trade",
	Cancelled:    "cancelled",
	Reduced:      "reduced",
	Rejected:     "rejected",
	Filled:       "filled",
	Cancelling:   "cancelling",
	CancelledAll: "cancelled_all",
	Done:         "done",
}

func (e Event) String() string {
	if e < Accepted || int(e) >= len(eventNames) {
		return "event " + strconv.Itoa(int(e))
	}
	return eventNames[e]
}

// Reason says why an order was rejected or cancelled.
type Reason uint8

// The reasons for a rejection.
const (
	NoReason            Reason = 0
	NotResting          Reason = 1
	DuplicateID         Reason = 2
	Malformed           Reason = 3
	UnknownAction       Reason = 4
	UnknownSide         Reason = 5
	UnknownTimeInForce  Reason = 6
	PriceNotPositive    Reason = 7
	PriceTooLarge       Reason = 8
	QuantityNotPositive Reason = 9
	QuantityTooLarge    Reason = 10
	ValueOverflows      Reason = 11
	BookFull            Reason = 12
	UnknownType         Reason = 13
	UnknownSelfTrade    Reason = 14
	TermsConflict       Reason = 15
	ExpiryMisplaced     Reason = 16
	ExpiryPassed        Reason = 17
	MarketHasPrice      Reason = 18
	WouldTrade          Reason = 19
	NotEnoughCash       Reason = 20
	NotEnoughStock      Reason = 21
	UnknownAccount      Reason = 22
	UnknownInstrument   Reason = 23
	NotPermitted        Reason = 24
	BadName             Reason = 25
	AlreadyListed       Reason = 26
	LimitReached        Reason = 27
	ExpiryTooFar        Reason = 28
	Halted              Reason = 29
	OutsideBand         Reason = 30
)

// The reasons for a cancellation.
const (
	Unfilled     Reason = 40
	Expired      Reason = 41
	Prevented    Reason = 42
	Disconnected Reason = 43
	AllCancelled Reason = 44
	BandMoved    Reason = 45
)

var reasonTexts = [256]string{
	NotResting:          "order is not resting",
	DuplicateID:         "order id is already resting",
	Malformed:           "message is not an order",
	UnknownAction:       "unknown action",
	UnknownSide:         "unknown side",
	UnknownTimeInForce:  "unknown time in force",
	PriceNotPositive:    "price is not positive",
	PriceTooLarge:       "price is too large",
	QuantityNotPositive: "quantity is not positive",
	QuantityTooLarge:    "quantity is too large",
	ValueOverflows:      "price times quantity overflows",
	BookFull:            "book is full",
	UnknownType:         "unknown type",
	UnknownSelfTrade:    "unknown self-trade choice",
	TermsConflict:       "type and time in force conflict",
	ExpiryMisplaced:     "an expiry goes with gtt and nothing else",
	ExpiryPassed:        "expiry has passed",
	ExpiryTooFar:        "expiry is too far ahead",
	MarketHasPrice:      "market order has a price",
	WouldTrade:          "post-only order would trade",
	NotEnoughCash:       "not enough cash",
	NotEnoughStock:      "not enough stock",
	UnknownAccount:      "account has had no deposit",
	UnknownInstrument:   "instrument is not listed",
	NotPermitted:        "not permitted",
	BadName:             "name is not allowed",
	AlreadyListed:       "instrument is already listed",
	LimitReached:        "a limit of the exchange is reached",
	Halted:              "instrument is halted",
	OutsideBand:         "price is outside the band",
	Unfilled:            "could not be filled",
	Expired:             "expired",
	Prevented:           "self-trade prevented",
	Disconnected:        "session disconnected",
	AllCancelled:        "cancel_all",
	BandMoved:           "the band has moved past the price",
}

func (r Reason) String() string {
	if r != NoReason && reasonTexts[r] == "" {
		return "reason " + strconv.Itoa(int(r))
	}
	return reasonTexts[r]
}
