package orderfile

import (
	"strconv"
	"time"

	"github.com/lockstep-rsm/lockstep/examples/exchange/trading"
)

// Header names the columns that Cells fills.
func Header() (names []string) {
	for _, aliases := range columnNames {
		names = append(names, aliases[0])
	}
	return names
}

// Cells spells any order that a client may have sent. A field that is zero is empty, and a code that has no word is a number.
func Cells(o trading.Order) []string {
	number := func(n int64) string {
		if n == 0 {
			return ""
		}
		return strconv.FormatInt(n, 10)
	}
	word := func(words []string, code uint8) string {
		if code == 0 || int(code) >= len(words) {
			return number(int64(code))
		}
		return words[code]
	}
	cells := [columnCount]string{
		actionColumn: word(actionWords, uint8(o.Action)), typeColumn: word(typeWords, uint8(o.Type)), idColumn: strconv.FormatUint(uint64(o.ID), 10),
		sideColumn: word(sideWords, uint8(o.Side)), priceColumn: number(o.Price), quantityColumn: number(o.Quantity),
		timeInForceColumn: word(timeInForceWords, uint8(o.TimeInForce)), accountColumn: Plain(o.Account), instrumentColumn: Plain(o.Instrument.String()),
		selfTradeColumn: word(selfTradeWords, uint8(o.SelfTrade)),
	}
	if o.Expiry != 0 {
		cells[expiryColumn] = time.Unix(0, o.Expiry).UTC().Format(time.RFC3339Nano)
	}
	return cells[:]
}

// Plain quotes a name that a spreadsheet or a terminal might take for more than text.
func Plain(name string) string {
	if name == "" || trading.CheckAccountName(name) == nil {
		return name
	}
	return strconv.QuoteToASCII(name)
}
