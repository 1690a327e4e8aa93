package orderfile

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unique"

	"github.com/lockstep-rsm/lockstep/examples/exchange/trading"
)

// Each word's place is its value in package trading.
var (
	actionWords      = []string{1: "new", "cancel", "modify", "reduce", "cancel_all", "list", "deposit", "withdraw"}
	sideWords        = []string{1: "buy", "sell"}
	timeInForceWords = []string{1: "day", "ioc", "fok", "gtt"}
	typeWords        = []string{"limit", "market", "post_only"}
	selfTradeWords   = []string{"allow", "cancel_taker", "cancel_maker"}
)

// placeholders are what databases and statistics programs write for an empty cell.
var placeholders = []string{"-", "na", "n/a", "#n/a", "nan", "null", "none", `\n`}

// use is what an action makes of a column.
type use uint8

const (
	unused use = iota
	optional
	needed
)

var uses = [...][columnCount]use{
	trading.New: {
		idColumn: needed, sideColumn: needed, priceColumn: needed, quantityColumn: needed, timeInForceColumn: needed,
		typeColumn: optional, accountColumn: optional, instrumentColumn: optional, selfTradeColumn: optional, expiryColumn: optional,
	},
	trading.Cancel: {idColumn: needed, accountColumn: optional, instrumentColumn: optional},
	trading.Modify: {
		idColumn: needed, sideColumn: needed, priceColumn: needed, quantityColumn: needed, accountColumn: optional, instrumentColumn: optional,
	},
	trading.Reduce:    {idColumn: needed, quantityColumn: needed, accountColumn: optional, instrumentColumn: optional},
	trading.CancelAll: {idColumn: optional, accountColumn: optional, instrumentColumn: optional},
	trading.List:      {idColumn: optional, instrumentColumn: needed},
	trading.Deposit:   {idColumn: optional, quantityColumn: needed, accountColumn: needed, instrumentColumn: needed},
	trading.Withdraw:  {idColumn: optional, quantityColumn: needed, accountColumn: needed, instrumentColumn: needed},
}

// useOf judges by the cells of o that have been parsed.
func useOf(o *trading.Order, c column) use {
	switch {
	case c == actionColumn, c == expiryColumn && o.TimeInForce == trading.GTT:
		return needed
	case o.Type == trading.Market && (c == priceColumn || c == timeInForceColumn):
		return optional
	}
	return uses[o.Action][c]
}

type badCell struct {
	index int
	cause error
}

// parseRow also parses the cells that the action does not use, and then drops them. Nonsense there is the
// only sign of a row that has shifted, as "modify,7,buy,1,250,40" has by a thousands separator.
func (h *header) parseRow(cells []string) (trading.Order, *badCell) {
	for i := h.width; i < len(cells); i++ {
		if !isBlank(cells[i : i+1]) {
			return trading.Order{}, &badCell{i, fmt.Errorf("%.40q is beyond the header's %d columns", cells[i], h.width)}
		}
	}
	var order, dropped trading.Order
	for c := range columnCount {
		use, index := useOf(&order, c), h.index[c]
		var text string
		if 0 <= index && index < len(cells) {
			text = strings.TrimSpace(cells[index])
		}
		var err error
		switch {
		case use == needed && index < 0:
			index, err = h.index[actionColumn], fmt.Errorf("this row needs the column %s, which the header lacks", columnNames[c][0])
		case use == needed && text == "":
			err = errors.New("the cell is empty, and this row needs it")
		case text == "":
		case use == unused:
			err = parseCell(&dropped, c, text)
		default:
			err = parseCell(&order, c, text)
		}
		// Only what cannot be a value counts as a placeholder: NA is also a symbol.
		if err != nil && (use == needed || indexFold(placeholders, text) < 0) {
			return trading.Order{}, &badCell{index, err}
		}
	}
	if order.Type == trading.Market && order.TimeInForce == 0 {
		order.TimeInForce = trading.IOC
	}
	return order, nil
}

// parseCell leaves a field zero if it fails.
func parseCell(o *trading.Order, c column, text string) (err error) {
	switch c {
	case actionColumn:
		o.Action, err = parseWord[trading.Action](actionWords, text)
	case typeColumn:
		o.Type, err = parseWord[trading.Type](typeWords, text)
	case idColumn:
		o.ID, err = parseID(text)
	case sideColumn:
		o.Side, err = parseWord[trading.Side](sideWords, text)
	case priceColumn:
		o.Price, err = parseAmount(text)
	case quantityColumn:
		o.Quantity, err = parseAmount(text)
	case timeInForceColumn:
		o.TimeInForce, err = parseWord[trading.TimeInForce](timeInForceWords, text)
	case accountColumn:
		err = trading.CheckAccountName(text)
		if err == nil {
			o.Account = unique.Make(text).Value() // text is part of its line, and would keep all of that.
		}
	case instrumentColumn:
		o.Instrument, err = trading.ParseSymbol(text)
	case selfTradeColumn:
		o.SelfTrade, err = parseWord[trading.SelfTrade](selfTradeWords, text)
	case expiryColumn:
		o.Expiry, err = parseTime(text)
	}
	return err
}

func parseWord[T ~uint8](words []string, text string) (T, error) {
	i := indexFold(words, text)
	if i < 0 {
		i = slices.IndexFunc(words, func(word string) bool { return word != "" && squash(word) == squash(text) })
	}
	if i < 0 {
		return 0, fmt.Errorf("%.40q is not one of: %s", text, strings.TrimPrefix(strings.Join(words, ", "), ", "))
	}
	return T(i), nil
}

// parseTime insists on a zone: the sender's own would make one file mean different things in different places.
func parseTime(text string) (int64, error) {
	for _, zone := range []string{"Z07:00", "Z0700", "Z07"} {
		at, err := time.Parse("2006-01-02T15:04:05"+zone, strings.Replace(strings.ToUpper(text), " ", "T", 1))
		if err != nil {
			continue
		}
		if at.Year() <= 1970 || at.Year() > 2261 {
			return 0, fmt.Errorf("%.40q is not in the years 1971 to 2261", text)
		}
		return at.UnixNano(), nil
	}
	return 0, fmt.Errorf("%.40q is not a time with its zone, such as 2030-01-31T16:00:00Z or 2030-01-31 11:00:00-05:00", text)
}

func indexFold(words []string, text string) int {
	return slices.IndexFunc(words, func(word string) bool { return len(word) == len(text) && strings.EqualFold(word, text) })
}

func isBlank(cells []string) bool {
	return !slices.ContainsFunc(cells, func(cell string) bool { return strings.TrimSpace(cell) != "" })
}
