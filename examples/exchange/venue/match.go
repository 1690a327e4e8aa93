package venue

import (
	"github.com/lockstep-rsm/lockstep/examples/exchange/book"
	"github.com/lockstep-rsm/lockstep/examples/exchange/trading"
)

// taker is an order on its way into a book. Its Quantity is counted down to what is left of it.
type taker struct {
	*trading.Order
	session    Session
	account    *account
	instrument *instrument
}

func (t *taker) limit() int64 {
	switch {
	case t.Type != trading.Market:
		return t.Price
	case t.Side == trading.Buy:
		return t.instrument.band.High
	}
	return t.instrument.band.Low
}

func (t *taker) report(event trading.Event, reason trading.Reason) trading.Report {
	return trading.Report{Event: event, Account: t.account.name, ID: t.ID, Side: t.Side, Price: t.Price, Quantity: t.Quantity, Reason: reason}
}

// match trades an order that has passed every check, and rests or cancels what is left.
func (v *Venue) match(t *taker) {
	reason := v.sweep(t)
	if t.Quantity > 0 && reason == trading.NoReason && t.MayRest() {
		v.entries++
		g := v.groupFor(t.account, groupKey{session: t.session, instrument: t.instrument, cancelOnDisconnect: t.CancelOnDisconnect})
		level := v.rest(t.Side, t.Price, t.Quantity, &terms{group: g, id: t.ID, entry: v.entries, expiry: t.Expiry, kind: t.Type, selfTrade: t.SelfTrade})
		v.host.Change(t.instrument.symbol, trading.Change{Side: t.Side, Level: level})
		return
	}
	if t.Quantity > 0 {
		v.host.Report(t.session, t.report(trading.Cancelled, reason))
	}
	if t.Expiry != 0 {
		v.host.CancelTimer(Timer{Account: t.account.number, ID: t.ID})
	}
}

// sweep takes from the other side for as long as it can. It returns a reason if the order must go no further.
func (v *Venue) sweep(t *taker) trading.Reason {
	// This comes before any self-trade is prevented, so an order that is killed has cancelled nothing.
	if t.TimeInForce == trading.FOK {
		if filled, _ := t.preview(t.Quantity, t.SelfTrade, book.None); filled < t.Quantity {
			return trading.Unfilled
		}
	}
	in, limit := t.instrument, t.limit()
	for t.Quantity > 0 {
		r := in.book.First(t.Side.Opposite(), limit)
		if r == book.None {
			break
		}
		switch g := in.book.At(r).Terms.group; {
		case g.purge != nil:
			v.cancel(in, r, g.purge.asker, g.purge.reason)
		case g.account == t.account && t.SelfTrade == trading.CancelTaker:
			return trading.Prevented
		case g.account == t.account && t.SelfTrade == trading.CancelMaker:
			v.cancel(in, r, t.session, trading.Prevented)
		default:
			v.trade(t, r)
		}
	}
	return trading.NoReason
}

func (v *Venue) trade(t *taker, r book.Ref) {
	in := t.instrument
	maker := *in.book.At(r)
	g := maker.Terms.group
	quantity := min(t.Quantity, maker.Quantity)
	t.Quantity -= quantity
	v.reduce(in, r, quantity, true)
	if t.Side == trading.Buy {
		settle(t.account, g.account, in, maker.Price, quantity)
	} else {
		settle(g.account, t.account, in, maker.Price, quantity)
	}

	report := trading.Report{Event: trading.Trade, Account: t.account.name, ID: t.ID, Side: t.Side, Price: maker.Price, Quantity: quantity}
	if g.account == t.account {
		report.Maker, report.OwnMaker = maker.Terms.id, true
	}
	v.host.Report(t.session, report)
	// A session that has just been told the maker's id needs no second report.
	if told := report.OwnMaker && g.session == t.session; !told {
		v.tell(g, 0, trading.Report{
			Event: trading.Filled, Account: g.account.name, ID: maker.Terms.id, Side: maker.Side, Price: maker.Price, Quantity: quantity,
		})
	}

	v.trades++
	fill := trading.Fill{Trade: v.trades, Instrument: in.symbol, Price: maker.Price, Quantity: quantity}
	fill.Account, fill.ID, fill.Side, fill.Left = t.account.name, t.ID, t.Side, t.Quantity
	v.host.Fill(fill)
	fill.Account, fill.ID, fill.Side, fill.Left, fill.Maker = g.account.name, maker.Terms.id, maker.Side, maker.Quantity-quantity, true
	v.host.Fill(fill)
}
