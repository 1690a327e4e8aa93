package main

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/lockstep-rsm/lockstep/examples/exchange/depth"
	"github.com/lockstep-rsm/lockstep/examples/exchange/trading"
)

const (
	barWidth = 14
	// fixedLines are the title, a gap, the headings and the spread.
	fixedLines = 4
)

// view draws a book as a ladder, offers above bids, with the latest trades beside it.
type view struct {
	symbol trading.Symbol
	levels int
	// width and height are the terminal's, or 0.
	width, height int
	colour        bool
}

func (v view) lines(m *depth.Mirror) []string {
	n := v.levels
	if v.height > 0 {
		n = max(1, min(n, (v.height-fixedLines)/2))
	}
	bids, asks := m.Levels(trading.Buy, n), m.Levels(trading.Sell, n)
	var largest int64
	width := len("quantity")
	for _, level := range slices.Concat(bids, asks) {
		largest = max(largest, level.Quantity)
		width = max(width, len(strconv.FormatInt(max(level.Price, level.Quantity), 10)))
	}
	for _, t := range m.Trades {
		width = max(width, len(strconv.FormatInt(max(t.Price, t.Quantity), 10)))
	}
	row := func(side string, price, quantity any, bar string) string {
		return fmt.Sprintf("%-4s %*v  %*v %-*s", side, width, price, width, quantity, barWidth, bar)
	}
	// On a terminal each side keeps its height, so that the spread stays in one place.
	side := func(side trading.Side, levels []trading.Level) (rows []string) {
		for _, l := range levels {
			bar := strings.Repeat("#", 1+int(float64(l.Quantity)/float64(largest)*(barWidth-1)))
			rows = append(rows, v.paint(side, row(side.String(), l.Price, l.Quantity, bar)))
		}
		for v.height > 0 && len(rows) < n {
			rows = append(rows, row("", "", "", ""))
		}
		return rows
	}

	ladder := side(trading.Sell, asks)
	slices.Reverse(ladder)
	heading := row("side", "price", "quantity", "")
	ladder = append(append(ladder, fmt.Sprintf("%-*s", len(heading), middle(bids, asks))), side(trading.Buy, bids)...)
	// A number that is cut short would mislead, so a narrow terminal gets no trades.
	wide := heading + fmt.Sprintf("  %-12s %-5s %*s  %*s", "trades", "taker", width, "price", width, "quantity")
	if len(m.Trades) > 0 && (v.width == 0 || len(wide) <= v.width) {
		heading = wide
		for i := range min(len(ladder), len(m.Trades)) {
			t := m.Trades[len(m.Trades)-1-i]
			ladder[i] += v.paint(t.Taker, fmt.Sprintf("  %s %-5s %*d  %*d", t.Time.UTC().Format("15:04:05.000"), t.Taker, width, t.Price, width, t.Quantity))
		}
	}
	title := fmt.Sprintf("%s as of %s UTC", v.symbol, m.Time.UTC().Format("2006-01-02 15:04:05.000"))
	lines := append([]string{title, "", heading}, ladder...)
	for i := range lines {
		lines[i] = strings.TrimRight(lines[i], " ")
	}
	return lines
}

func middle(bids, asks []trading.Level) string {
	switch {
	case len(bids) == 0 && len(asks) == 0:
		return "---- no orders"
	case len(bids) == 0:
		return "---- no bids"
	case len(asks) == 0:
		return "---- no offers"
	}
	return fmt.Sprintf("---- spread %d", asks[0].Price-bids[0].Price)
}

func (v view) paint(side trading.Side, text string) string {
	switch {
	case !v.colour:
		return text
	case side == trading.Buy:
		return "\x1b[32m" + text + "\x1b[0m"
	}
	return "\x1b[31m" + text + "\x1b[0m"
}
