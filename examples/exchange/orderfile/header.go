package orderfile

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode"
)

type column int

// Cells are parsed in this order, so the action and the type can decide which others a row needs.
const (
	actionColumn column = iota
	typeColumn
	idColumn
	sideColumn
	priceColumn
	quantityColumn
	timeInForceColumn
	accountColumn
	instrumentColumn
	selfTradeColumn
	expiryColumn
	columnCount
)

// columnNames gives each column's name, and then others that it goes by: were a column of symbols
// passed over, all the orders would trade in one instrument.
var columnNames = [columnCount][]string{
	actionColumn:      {"action"},
	typeColumn:        {"type", "order_type"},
	idColumn:          {"order_id"},
	sideColumn:        {"side"},
	priceColumn:       {"price"},
	quantityColumn:    {"quantity"},
	timeInForceColumn: {"time_in_force"},
	accountColumn:     {"account", "account_id"},
	instrumentColumn:  {"instrument", "symbol", "ticker"},
	selfTradeColumn:   {"self_trade", "stp"},
	expiryColumn:      {"expires_at", "expiry"},
}

// requiredNames must be in every header.
var requiredNames = []string{"action", "order_id", "side", "price", "quantity", "time_in_force"}

const (
	separators = ",;\t|"
	// headerSearchLines is how far down a title and notes may push the header.
	headerSearchLines = 100
)

var errBareReturn = errors.New("lines end in a bare carriage return; save the file with LF or CRLF line ends")

// header says where a file keeps each column.
type header struct {
	line      int // counting from 1
	separator rune
	width     int
	index     [columnCount]int // -1 for a column that the line does not name
	missing   []string
	repeated  string
}

// findHeader consumes text through the first line that names every required column. The separator is whichever
// makes it do so: nothing is guessed from the data.
func findHeader(text *bufio.Reader) (*header, error) {
	var above []string
	var closest *header
	for len(above) < headerSearchLines {
		raw, err := text.ReadSlice('\n')
		if err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, bufio.ErrBufferFull) {
			return nil, describeReadError(err, 0)
		}
		line := string(raw)
		for _, separator := range separators {
			h := parseHeader(line, len(above)+1, separator)
			if len(h.missing) == 0 && !errors.Is(err, bufio.ErrBufferFull) {
				if strings.ContainsRune(strings.TrimSpace(line), '\r') { // The orders would pass for further columns.
					return nil, errBareReturn
				}
				return h, h.check(above)
			}
			if closest == nil || len(h.missing) < len(closest.missing) {
				closest = h
			}
		}
		above = append(above, line)
		if err != nil {
			break
		}
	}
	return nil, explainNoHeader(above, closest)
}

func parseHeader(line string, number int, separator rune) *header {
	cells := splitLine(line, separator)
	for i, cell := range cells {
		cells[i] = squash(cell)
	}
	h := &header{line: number, separator: separator, width: len(cells)}
	for c, names := range columnNames {
		isNamed := func(cell string) bool {
			return slices.ContainsFunc(names, func(name string) bool { return squash(name) == cell })
		}
		i := slices.IndexFunc(cells, isNamed)
		h.index[c] = i
		if i < 0 && slices.Contains(requiredNames, names[0]) {
			h.missing = append(h.missing, names[0])
		} else if slices.ContainsFunc(cells[i+1:], isNamed) {
			h.repeated = strings.Join(names, " or ")
		}
	}
	return h
}

// check refuses a header under which orders could be misread or lost.
func (h *header) check(above []string) error {
	if h.repeated != "" {
		return fmt.Errorf("line %d: two columns are named %s; rename or remove one", h.line, h.repeated)
	}
	for i, line := range above {
		if _, bad := h.parseRow(splitLine(line, h.separator)); bad == nil {
			return fmt.Errorf("line %d is an order, but the header is on line %d; move the header to the top", i+1, h.line)
		}
	}
	return nil
}

func (h *header) nameColumn(index int) string {
	if c := slices.Index(h.index[:], index); c >= 0 {
		return fmt.Sprintf("column %d (%s)", index+1, columnNames[c][0])
	}
	return fmt.Sprintf("column %d", index+1)
}

func explainNoHeader(lines []string, closest *header) error {
	want := strings.Join(requiredNames, ",")
	first := slices.IndexFunc(lines, func(line string) bool { return strings.TrimSpace(line) != "" })
	if first < 0 {
		return fmt.Errorf("the file is empty; it needs the header %s", want)
	}
	line := strings.TrimSpace(lines[first])
	switch {
	case strings.ContainsRune(line, 0):
		return errors.New("the file is not CSV text; save it as CSV in UTF-8")
	case strings.ContainsRune(line, '\r'):
		return errBareReturn
	case len(closest.missing) > 0 && len(closest.missing) <= len(requiredNames)/2:
		return fmt.Errorf("line %d: the header lacks %s; it needs %s", closest.line, strings.Join(closest.missing, " and "), want)
	}
	return fmt.Errorf("no header: line %d is %.80q, and the file needs %s", first+1, line, want)
}

// splitLine returns no cells for a line that is not CSV, as a title need not be.
func splitLine(line string, separator rune) []string {
	cells, err := newCSVReader(strings.NewReader(line), separator).Read()
	if err != nil {
		return nil
	}
	return cells
}

// squash makes "Order ID", "orderId" and "order_id" equal.
func squash(name string) string {
	return strings.Map(func(r rune) rune {
		if r == '_' || r == '-' || unicode.IsSpace(r) {
			return -1
		}
		return unicode.ToLower(r)
	}, name)
}
