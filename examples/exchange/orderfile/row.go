package orderfile

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/lockstep-rsm/lockstep/examples/exchange/book"
)

// Each word's place, counting from 1, is its value in package book.
var (
	actionWords      = []string{"new", "cancel", "modify", "reduce"}
	sideWords        = []string{"buy", "sell"}
	timeInForceWords = []string{"day", "ioc"}
)

// placeholders are what databases and statistics programs write for an empty cell.
var placeholders = []string{"-", "na", "n/a", "#n/a", "nan", "null", "none", `\n`}

var usedColumns = [...][columnCount]bool{
	book.New:    {idColumn: true, sideColumn: true, priceColumn: true, quantityColumn: true, timeInForceColumn: true},
	book.Cancel: {idColumn: true},
	book.Modify: {idColumn: true, sideColumn: true, priceColumn: true, quantityColumn: true},
	book.Reduce: {idColumn: true, quantityColumn: true},
}

type badCell struct {
	index int
	cause error
}

// parseRow also parses the cells that the action does not use, and then drops them. Nonsense there is the
// only sign of a row that has shifted, as "modify,7,buy,1,250,40" has by a thousands separator.
func (h *header) parseRow(cells []string) (book.Order, *badCell) {
	for i := h.width; i < len(cells); i++ {
		if !isBlank(cells[i : i+1]) {
			return book.Order{}, &badCell{i, fmt.Errorf("%.40q is beyond the header's %d columns", cells[i], h.width)}
		}
	}
	var order, dropped book.Order
	for c := range columnCount {
		var text string
		if h.index[c] < len(cells) {
			text = strings.TrimSpace(cells[h.index[c]])
		}
		var err error
		switch used := c == actionColumn || usedColumns[order.Action][c]; {
		case used && text == "":
			err = errors.New("the cell is empty, and this row needs it")
		case used:
			err = parseCell(&order, c, text)
		case text != "" && indexFold(placeholders, text) < 0:
			err = parseCell(&dropped, c, text)
		}
		if err != nil {
			return book.Order{}, &badCell{h.index[c], err}
		}
	}
	return order, nil
}

func parseCell(o *book.Order, c column, text string) (err error) {
	switch c {
	case actionColumn:
		o.Action, err = parseWord[book.Action](actionWords, text)
	case idColumn:
		o.ID, err = parseID(text)
	case sideColumn:
		o.Side, err = parseWord[book.Side](sideWords, text)
	case priceColumn:
		o.Price, err = parseAmount(text)
	case quantityColumn:
		o.Quantity, err = parseAmount(text)
	case timeInForceColumn:
		o.TimeInForce, err = parseWord[book.TimeInForce](timeInForceWords, text)
	}
	return err
}

func parseWord[T ~uint8](words []string, text string) (T, error) {
	i := indexFold(words, text)
	if i < 0 {
		return 0, fmt.Errorf("%.40q is not one of: %s", text, strings.Join(words, ", "))
	}
	return T(i + 1), nil
}

func indexFold(words []string, text string) int {
	return slices.IndexFunc(words, func(word string) bool { return len(word) == len(text) && strings.EqualFold(word, text) })
}

func isBlank(cells []string) bool {
	return !slices.ContainsFunc(cells, func(cell string) bool { return strings.TrimSpace(cell) != "" })
}
