package wire

import "github.com/lockstep-rsm/lockstep/examples/exchange/trading"

// The encoded sizes, without the account's name that ends each.
const (
	OrderSize  = 46
	ReportSize = 37
)

// AppendOrder appends the encoding of o, which is one message, to dst.
func AppendOrder(dst []byte, o trading.Order) []byte {
	dst = append(dst, byte(o.Action), byte(o.Side), byte(o.TimeInForce), byte(o.Type), byte(o.SelfTrade), flag(o.CancelOnDisconnect))
	dst = le.AppendUint64(dst, uint64(o.ID))
	dst = appendInt(appendInt(appendInt(dst, o.Price), o.Quantity), o.Expiry)
	return append(append(dst, o.Instrument[:]...), o.Account...)
}

// DecodeOrder decodes a message.
func DecodeOrder(msg []byte) (o trading.Order, ok bool) {
	if len(msg) < OrderSize || len(msg) > OrderSize+trading.MaxAccountName || msg[5] > 1 {
		return trading.Order{}, false
	}
	return trading.Order{
		Action:             trading.Action(msg[0]),
		Side:               trading.Side(msg[1]),
		TimeInForce:        trading.TimeInForce(msg[2]),
		Type:               trading.Type(msg[3]),
		SelfTrade:          trading.SelfTrade(msg[4]),
		CancelOnDisconnect: msg[5] == 1,
		ID:                 trading.OrderID(le.Uint64(msg[6:])),
		Price:              intAt(msg[14:]),
		Quantity:           intAt(msg[22:]),
		Expiry:             intAt(msg[30:]),
		Instrument:         trading.Symbol(msg[38:]),
		Account:            name(msg[OrderSize:]),
	}, true
}

// AppendReport adds r to a reply, which it begins if reply is empty.
func AppendReport(reply []byte, r trading.Report) []byte {
	if len(reply) == 0 {
		reply = append(reply, 0)
	}
	reply = append(reply, byte(r.Event), byte(r.Side), byte(r.Reason), flag(r.OwnMaker))
	reply = le.AppendUint64(reply, uint64(r.ID))
	reply = appendInt(appendInt(reply, r.Price), r.Quantity)
	reply = le.AppendUint64(reply, uint64(r.Maker))
	return append(append(reply, byte(len(r.Account))), r.Account...)
}

// Continue marks a reply as not the last to its order.
func Continue(reply []byte) { reply[0] = 1 }

// Continued reports whether another reply to the same order follows. The reply must be one that DecodeReports takes.
func Continued(reply []byte) bool { return reply[0] == 1 }

// DecodeReports appends the one or more reports of a reply to dst.
func DecodeReports(dst []trading.Report, reply []byte) (reports []trading.Report, ok bool) {
	if len(reply) < 2 || reply[0] > 1 {
		return dst, false
	}
	for b := reply[1:]; len(b) > 0; {
		if len(b) < ReportSize || len(b) < ReportSize+int(b[ReportSize-1]) {
			return dst, false
		}
		end := ReportSize + int(b[ReportSize-1])
		dst = append(dst, trading.Report{
			Event:    trading.Event(b[0]),
			Side:     trading.Side(b[1]),
			Reason:   trading.Reason(b[2]),
			OwnMaker: b[3] == 1,
			ID:       trading.OrderID(le.Uint64(b[4:])),
			Price:    intAt(b[12:]),
			Quantity: intAt(b[20:]),
			Maker:    trading.OrderID(le.Uint64(b[28:])),
			Account:  name(b[ReportSize:end]),
		})
		b = b[end:]
	}
	return dst, true
}
