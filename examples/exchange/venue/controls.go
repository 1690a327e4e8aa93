package venue

import (
	"github.com/lockstep-rsm/lockstep/examples/exchange/book"
	"github.com/lockstep-rsm/lockstep/examples/exchange/trading"
)

// Bands and halts are not in the venue's snapshot: whoever sets them must set them again after Restore.

// Band is the prices at which an instrument may trade, both ends included.
type Band struct{ Low, High int64 }

// NoBand allows every price.
var NoBand = Band{Low: 1, High: trading.MaxPrice}

// Listed reports whether there is such an instrument.
func (v *Venue) Listed(symbol trading.Symbol) bool { return v.bySymbol[symbol] != nil }

// Counts returns how many instruments and accounts there are.
func (v *Venue) Counts() (instruments, accounts int) { return len(v.instruments), len(v.accounts) }

// List starts trading in an instrument, or returns why not.
func (v *Venue) List(symbol trading.Symbol) trading.Reason {
	switch {
	case !symbol.Valid() || symbol == trading.Cash:
		return trading.BadName
	case v.Listed(symbol):
		return trading.AlreadyListed
	case len(v.instruments) >= MaxInstruments || !v.host.OpenInstrument(symbol):
		return trading.LimitReached
	}
	v.addInstrument(symbol)
	return trading.NoReason
}

// SetHalted stops or resumes trading in a listed instrument. Its orders stay, and can be cancelled or reduced.
func (v *Venue) SetHalted(symbol trading.Symbol, halted bool) { v.bySymbol[symbol].halted = halted }

// SetBand bounds the prices of a listed instrument. A trade is at the resting order's price, so the offers below
// the band and the bids above it are cancelled. Those on its far side stay, out of every order's reach.
func (v *Venue) SetBand(symbol trading.Symbol, band Band) {
	in := v.bySymbol[symbol]
	in.band = band
	v.cancelWithin(in, trading.Sell, band.Low-1)
	v.cancelWithin(in, trading.Buy, band.High+1)
}

// cancelWithin cancels the orders of one side that an order of the other, with this limit, would reach.
func (v *Venue) cancelWithin(in *instrument, side trading.Side, limit int64) {
	for r := in.book.First(side, limit); r != book.None; r = in.book.First(side, limit) {
		if p := in.book.At(r).Terms.group.purge; p != nil {
			v.cancel(in, r, p.asker, p.reason)
		} else {
			v.cancel(in, r, 0, trading.BandMoved)
		}
	}
}

// control returns why the instrument takes no such order now, or NoReason.
func (t *taker) control() trading.Reason {
	switch in := t.instrument; {
	case in.halted:
		return trading.Halted
	case t.Type != trading.Market && (t.Price < in.band.Low || t.Price > in.band.High):
		return trading.OutsideBand
	}
	return trading.NoReason
}
