// Package wire encodes what passes between the exchange and its clients. Integers are little-endian.
//
// A message is one order:
//
//	action u8, side u8, time in force u8, id u64, price i64, quantity i64
//
// A reply is one or more reports, all caused by the same order:
//
//	event u8, side u8, reason u8, id u64, price i64, quantity i64, maker id u64
package wire

import (
	"encoding/binary"

	"github.com/lockstep-rsm/lockstep/examples/exchange/book"
)

// The encoded sizes, in bytes.
const (
	OrderSize  = 27
	ReportSize = 35
)

// MaxReportsPerReply keeps a reply far below Lockstep's limit of 1 MiB, however many orders one sweep
// fills. Only a reply that holds this many can be followed by another for the same order.
const MaxReportsPerReply = 1024

// AppendOrder appends the encoding of o to dst.
func AppendOrder(dst []byte, o book.Order) []byte {
	dst = append(dst, byte(o.Action), byte(o.Side), byte(o.TimeInForce))
	dst = binary.LittleEndian.AppendUint64(dst, uint64(o.ID))
	dst = binary.LittleEndian.AppendUint64(dst, uint64(o.Price))
	return binary.LittleEndian.AppendUint64(dst, uint64(o.Quantity))
}

// DecodeOrder fails only on a wrong length. Judging the fields is the book's job.
func DecodeOrder(msg []byte) (o book.Order, ok bool) {
	if len(msg) != OrderSize {
		return book.Order{}, false
	}
	return book.Order{
		Action:      book.Action(msg[0]),
		Side:        book.Side(msg[1]),
		TimeInForce: book.TimeInForce(msg[2]),
		ID:          book.OrderID(binary.LittleEndian.Uint64(msg[3:])),
		Price:       int64(binary.LittleEndian.Uint64(msg[11:])),
		Quantity:    int64(binary.LittleEndian.Uint64(msg[19:])),
	}, true
}

// AppendReport appends the encoding of r to dst.
func AppendReport(dst []byte, r book.Report) []byte {
	dst = append(dst, byte(r.Event), byte(r.Side), byte(r.Reason))
	dst = binary.LittleEndian.AppendUint64(dst, uint64(r.ID))
	dst = binary.LittleEndian.AppendUint64(dst, uint64(r.Price))
	dst = binary.LittleEndian.AppendUint64(dst, uint64(r.Quantity))
	return binary.LittleEndian.AppendUint64(dst, uint64(r.Maker))
}

// AppendDecodedReports appends the reports in reply to dst. It fails unless reply is one or more whole reports.
func AppendDecodedReports(dst []book.Report, reply []byte) (reports []book.Report, ok bool) {
	if len(reply) == 0 || len(reply)%ReportSize != 0 {
		return dst, false
	}
	for ; len(reply) > 0; reply = reply[ReportSize:] {
		dst = append(dst, book.Report{
			Event:    book.Event(reply[0]),
			Side:     book.Side(reply[1]),
			Reason:   book.Reason(reply[2]),
			ID:       book.OrderID(binary.LittleEndian.Uint64(reply[3:])),
			Price:    int64(binary.LittleEndian.Uint64(reply[11:])),
			Quantity: int64(binary.LittleEndian.Uint64(reply[19:])),
			Maker:    book.OrderID(binary.LittleEndian.Uint64(reply[27:])),
		})
	}
	return dst, true
}
