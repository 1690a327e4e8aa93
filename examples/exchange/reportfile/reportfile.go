// Package reportfile writes reports as CSV.
package reportfile

import (
	"bufio"
	"io"
	"slices"
	"strconv"

	"github.com/lockstep-rsm/lockstep/examples/exchange/trading"
)

// Writer writes a reports file. Every cell is a number, a fixed phrase or an account's name, none of which
// needs quoting, so it formats lines itself: encoding/csv would cost a string for each number.
type Writer struct {
	out      *bufio.Writer
	accounts bool
	line     []byte
}

// NewWriter returns a writer for the reports of some orders. The file has a column of accounts if they name any.
func NewWriter(w io.Writer, orders []trading.Order) *Writer {
	return &Writer{
		out:      bufio.NewWriterSize(w, 256<<10),
		accounts: slices.ContainsFunc(orders, func(o trading.Order) bool { return o.Account != "" }),
	}
}

// WriteHeader starts the file.
func (w *Writer) WriteHeader() {
	w.endLine(append(w.line[:0], "row,event,order_id,side,price,quantity,maker_id,reason"...), "account")
}

// Write adds a report that the order in the given row caused, or none if that is 0. Flush returns any error.
func (w *Writer) Write(row int, r trading.Report) {
	line := appendUnlessZero(w.line[:0], int64(row))
	line = append(append(line, ','), r.Event.String()...)
	line = strconv.AppendUint(append(line, ','), uint64(r.ID), 10)
	line = append(append(line, ','), r.Side.String()...)
	line = append(appendUnlessZero(append(line, ','), r.Price), ',')
	if r.Quantity != 0 || r.Event == trading.Reduced {
		line = strconv.AppendInt(line, r.Quantity, 10)
	}
	line = append(line, ',')
	if r.OwnMaker {
		line = strconv.AppendUint(line, uint64(r.Maker), 10)
	}
	w.endLine(append(append(line, ','), r.Reason.String()...), r.Account)
}

func (w *Writer) endLine(line []byte, account string) {
	if w.accounts {
		line = append(append(line, ','), account...)
	}
	w.line = append(line, '\n')
	_, _ = w.out.Write(w.line)
}

func appendUnlessZero(line []byte, n int64) []byte {
	if n == 0 {
		return line
	}
	return strconv.AppendInt(line, n, 10)
}

// Flush writes out what is buffered, and returns the first error that any write has met.
func (w *Writer) Flush() error { return w.out.Flush() }
