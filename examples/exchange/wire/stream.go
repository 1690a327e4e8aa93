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

const (
	tradedBit = 4
	fillSize  = 50
)

// AppendChange adds c to an event. Nearly every order makes one, so it is in varints: about six bytes.
func AppendChange(event []byte, c trading.Change) []byte {
	event = append(event, byte(c.Side)|tradedBit*flag(c.Traded > 0))
	event = binary.AppendUvarint(event, uint64(c.Price))
	event = binary.AppendUvarint(event, uint64(c.Quantity))
	if c.Traded > 0 {
		event = binary.AppendUvarint(event, uint64(c.Traded))
	}
	return event
}

// DecodeChanges appends the changes of an event to dst. A stream's first event has none.
func DecodeChanges(dst []trading.Change, event []byte) (changes []trading.Change, ok bool) {
	ok = true
	next := func() int64 {
		n, size := binary.Uvarint(event)
		ok = ok && size > 0 && int64(n) >= 0
		event = event[max(size, 0):]
		return int64(n)
	}
	for ok && len(event) > 0 {
		tag := event[0]
		event = event[1:]
		c := trading.Change{Side: trading.Side(tag &^ tradedBit), Level: trading.Level{Price: next(), Quantity: next()}}
		if tag&tradedBit != 0 {
			c.Traded = next()
		}
		ok = ok && (c.Side == trading.Buy || c.Side == trading.Sell)
		dst = append(dst, c)
	}
	return dst, ok
}

// AppendFill appends the encoding of f, which is one event, to dst.
func AppendFill(dst []byte, f trading.Fill) []byte {
	dst = append(dst, byte(f.Side), flag(f.Maker))
	dst = le.AppendUint64(le.AppendUint64(dst, f.Trade), uint64(f.ID))
	dst = appendInt(appendInt(appendInt(dst, f.Price), f.Quantity), f.Left)
	return append(append(dst, f.Instrument[:]...), f.Account...)
}

// DecodeFill decodes any event of a stream of fills but the first, which is empty.
func DecodeFill(event []byte) (f trading.Fill, ok bool) {
	if len(event) < fillSize {
		return trading.Fill{}, false
	}
	return trading.Fill{
		Side:       trading.Side(event[0]),
		Maker:      event[1] == 1,
		Trade:      le.Uint64(event[2:]),
		ID:         trading.OrderID(le.Uint64(event[10:])),
		Price:      intAt(event[18:]),
		Quantity:   intAt(event[26:]),
		Left:       intAt(event[34:]),
		Instrument: trading.Symbol(event[42:]),
		Account:    name(event[fillSize:]),
	}, true
}
