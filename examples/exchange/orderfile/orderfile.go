// Package orderfile reads orders from CSV, as programs and spreadsheets save it and as people type it.
//
// It judges form, not sense: a row that spells an order, even one for a quantity of zero, is the
// exchange's to reject. A row that does not, or that could be read in two ways, fails the whole file.
package orderfile

import (
	"bufio"
	"compress/gzip"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/lockstep-rsm/lockstep/examples/exchange/trading"
)

const (
	gzipMagic  = "\x1f\x8b"
	bufferSize = 64 << 10
)

// Load returns all the orders in the file at path.
func Load(path string) ([]trading.Order, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("orders: %w", err)
	}
	defer f.Close()
	orders, err := Read(f)
	if err != nil {
		return nil, fmt.Errorf("orders %q: %w", path, err)
	}
	return orders, nil
}

// Read returns all the orders in r, which may be gzipped. An error names the first bad line and its column.
func Read(r io.Reader) ([]trading.Order, error) {
	text, err := openText(r)
	if err != nil {
		return nil, err
	}
	h, err := findHeader(text)
	if err != nil {
		return nil, err
	}
	rows := newCSVReader(text, h.separator)
	var orders []trading.Order
	for {
		cells, err := rows.Read()
		if errors.Is(err, io.EOF) {
			return orders, nil
		}
		if err != nil {
			return nil, describeReadError(err, h.line)
		}
		if isBlank(cells) {
			continue
		}
		order, bad := h.parseRow(cells)
		if bad != nil {
			line, _ := rows.FieldPos(min(bad.index, len(cells)-1))
			return nil, fmt.Errorf("line %d, %s: %w", h.line+line, h.nameColumn(bad.index), bad.cause)
		}
		if len(orders) == cap(orders) {
			// Left to itself, append grows by a quarter, and would copy a long file five times over.
			orders = slices.Grow(orders, len(orders))
		}
		orders = append(orders, order)
	}
}

func openText(r io.Reader) (*bufio.Reader, error) {
	raw := bufio.NewReaderSize(r, bufferSize)
	r = raw
	if magic, _ := raw.Peek(len(gzipMagic)); string(magic) == gzipMagic {
		unzipped, err := gzip.NewReader(raw)
		if err != nil {
			return nil, fmt.Errorf("the gzip data is damaged: %w", err)
		}
		r = unzipped
	}
	return bufio.NewReaderSize(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), bufferSize), nil
}

// newCSVReader keeps quoting strict: with LazyQuotes, one stray quote would swallow the orders below it.
func newCSVReader(r io.Reader, separator rune) *csv.Reader {
	rows := csv.NewReader(r)
	rows.Comma = separator
	rows.FieldsPerRecord = -1
	rows.ReuseRecord = true
	rows.TrimLeadingSpace = separator != '\t' // It would trim away empty cells between tabs.
	return rows
}

func describeReadError(err error, linesAbove int) error {
	if syntax, ok := errors.AsType[*csv.ParseError](err); ok {
		if syntax.StartLine != syntax.Line {
			return fmt.Errorf("line %d: a quoted cell runs on to line %d: %w",
				linesAbove+syntax.StartLine, linesAbove+syntax.Line, syntax.Err)
		}
		return fmt.Errorf("line %d, character %d: %w", linesAbove+syntax.Line, syntax.Column, syntax.Err)
	}
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return fmt.Errorf("the file is cut short: %w", err)
	}
	return err
}
