package wire

import (
	"slices"

	"github.com/lockstep-rsm/lockstep/examples/exchange/trading"
)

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
	ok = DecodeOrderInto(&o, msg)
	return o, ok
}

// DecodeOrderInto is DecodeOrder without a copy. It sets every field of o, or none if it fails.
func DecodeOrderInto(o *trading.Order, msg []byte) bool {
	if len(msg) < OrderSize || len(msg) > OrderSize+trading.MaxAccountName || msg[5] > 1 {
		return false
	}
	o.Action, o.Side, o.TimeInForce = trading.Action(msg[0]), trading.Side(msg[1]), trading.TimeInForce(msg[2])
	o.Type, o.SelfTrade, o.CancelOnDisconnect = trading.Type(msg[3]), trading.SelfTrade(msg[4]), msg[5] == 1
	o.ID = trading.OrderID(le.Uint64(msg[6:]))
	o.Price, o.Quantity, o.Expiry = intAt(msg[14:]), intAt(msg[22:]), intAt(msg[30:])
	o.Instrument, o.Account = trading.Symbol(msg[38:]), name(msg[OrderSize:])
	return true
}

// AppendReport adds r to a reply, which it begins if reply is empty.
func AppendReport(reply []byte, r trading.Report) []byte {
	if len(reply) == 0 {
		reply = append(reply, 0)
	}
	at := len(reply)
	reply = slices.Grow(reply, ReportSize)[:at+ReportSize]
	b := (*[ReportSize]byte)(reply[at:])
	b[0], b[1], b[2], b[3] = byte(r.Event), byte(r.Side), byte(r.Reason), flag(r.OwnMaker)
	le.PutUint64(b[4:], uint64(r.ID))
	le.PutUint64(b[12:], uint64(r.Price))
	le.PutUint64(b[20:], uint64(r.Quantity))
	le.PutUint64(b[28:], uint64(r.Maker))
	b[36] = byte(len(r.Account))
	return append(reply, r.Account...)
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
