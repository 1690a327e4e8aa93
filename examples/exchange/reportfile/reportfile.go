// Package reportfile writes reports as CSV.
package reportfile

import (
	"bufio"
	"io"
	"strconv"

	"github.com/lockstep-rsm/lockstep/examples/exchange/book"
)

const header = "row,event,order_id,side,price,quantity,maker_id,reason\n"

// Writer writes a reports file. Every cell is a number or a fixed phrase that needs no quoting, so it
// formats lines itself: encoding/csv would cost a string for each number.
type Writer struct {
	out  *bufio.Writer
	line []byte
}

// NewWriter starts a file on w with its header.
func NewWriter(w io.Writer) *Writer {
	out := bufio.NewWriterSize(w, 256<<10)
	_, _ = out.WriteString(header)
	return &Writer{out: out}
}

// Write adds a report that the order in the given row caused. Flush returns any error.
func (w *Writer) Write(row int, r book.Report) {
	line := strconv.AppendInt(w.line[:0], int64(row), 10)
	line = append(append(line, ','), r.Event.String()...)
	line = strconv.AppendUint(append(line, ','), uint64(r.ID), 10)
	if r.Event == book.Rejected {
		line = append(append(line, ",,,,,"...), r.Reason.String()...)
	} else {
		line = append(append(line, ','), r.Side.String()...)
		line = strconv.AppendInt(append(line, ','), r.Price, 10)
		line = strconv.AppendInt(append(line, ','), r.Quantity, 10)
		line = append(line, ',')
		if r.Event == book.Trade {
			line = strconv.AppendUint(line, uint64(r.Maker), 10)
		}
		line = append(line, ',')
	}
	w.line = append(line, '\n')
	_, _ = w.out.Write(w.line)
}

// Flush writes out what is buffered, and returns the first error that any write has met.
func (w *Writer) Flush() error { return w.out.Flush() }
