package wire

import (
	"encoding/binary"

	"github.com/lockstep-rsm/lockstep/examples/exchange/trading"
)

// DropCopyStream has both legs of every trade. It is for the operator.
const DropCopyStream = "dropcopy"

// MarketStream names the public stream of an instrument's changes.
func MarketStream(symbol trading.Symbol) string { return "market/" + symbol.String() }

// FillsStream names the private stream of an account's fills.
func FillsStream(account string) string { return "fills/" + account }

// flagBit is added to a side: for a change that is a trade, and for a fill that is the maker's.
const flagBit = 4

// AppendChange adds c to an event. Nearly every order makes one, so it is in varints: about six bytes.
func AppendChange(event []byte, c trading.Change) []byte {
	event = append(event, byte(c.Side)|flagBit*flag(c.Traded > 0))
	event = binary.AppendUvarint(event, uint64(c.Price))
	event = binary.AppendUvarint(event, uint64(c.Quantity))
	if c.Traded > 0 {
		event = binary.AppendUvarint(event, uint64(c.Traded))
	}
	return event
}

// DecodeChanges appends the changes of an event to dst. A stream's first event has none.
func DecodeChanges(dst []trading.Change, event []byte) (changes []trading.Change, ok bool) {
	r := varints{rest: event}
	for !r.bad && len(r.rest) > 0 {
		side, traded := r.side()
		c := trading.Change{Side: side, Level: trading.Level{Price: r.amount(), Quantity: r.amount()}}
		if traded {
			c.Traded = r.amount()
		}
		dst = append(dst, c)
	}
	return dst, !r.bad
}

// AppendFill appends the encoding of f, which is one event, to dst.
func AppendFill(dst []byte, f trading.Fill) []byte {
	dst = append(dst, byte(f.Side)|flagBit*flag(f.Maker))
	for _, n := range [...]uint64{f.Trade, uint64(f.ID), uint64(f.Price), uint64(f.Quantity), uint64(f.Left)} {
		dst = binary.AppendUvarint(dst, n)
	}
	return append(append(dst, f.Instrument[:]...), f.Account...)
}

// DecodeFill decodes any event of a stream of fills but the first, which is empty.
func DecodeFill(event []byte) (f trading.Fill, ok bool) {
	r := varints{rest: event}
	f.Side, f.Maker = r.side()
	f.Trade, f.ID, f.Price, f.Quantity, f.Left = r.next(), trading.OrderID(r.next()), r.amount(), r.amount(), r.amount()
	if r.bad || len(r.rest) < len(f.Instrument) {
		return trading.Fill{}, false
	}
	f.Instrument, f.Account = trading.Symbol(r.rest), name(r.rest[len(f.Instrument):])
	return f, true
}

// varints reads an event. Once it is bad, it stays so.
type varints struct {
	rest []byte
	bad  bool
}

func (r *varints) next() uint64 {
	n, size := binary.Uvarint(r.rest)
	r.rest, r.bad = r.rest[max(size, 0):], r.bad || size <= 0
	return n
}

func (r *varints) amount() int64 {
	n := int64(r.next())
	r.bad = r.bad || n < 0
	return n
}

func (r *varints) side() (side trading.Side, flagged bool) {
	n := r.next()
	r.bad = r.bad || n&^flagBit != uint64(trading.Buy) && n&^flagBit != uint64(trading.Sell)
	return trading.Side(n &^ flagBit), n&flagBit != 0
}
