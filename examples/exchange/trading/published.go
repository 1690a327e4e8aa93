package trading

// Level is the quantity that rests at one price.
type Level struct{ Price, Quantity int64 }

// Change is public: the new state of a level, which is gone at a Quantity of zero. It gives the whole
// quantity and not a difference, so a reader may apply it to a book that already reflects it.
type Change struct {
	Side Side
	Level
	// Traded is the size of the trade that made the change, if one did.
	Traded int64
}

// Fill is private: one of the two legs of a trade.
type Fill struct {
	// Trade numbers the exchange's trades from 1.
	Trade           uint64
	Account         string
	Instrument      Symbol
	ID              OrderID
	Side            Side
	Maker           bool
	Price, Quantity int64
	// Left is what remains of the order.
	Left int64
}

// Balance is what an account has of cash or of one instrument. Its resting orders hold part of the Total.
type Balance struct {
	Asset       Symbol
	Total, Held int64
}
