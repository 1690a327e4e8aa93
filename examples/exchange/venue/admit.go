package venue

import (
	"math"
	"time"

	"github.com/lockstep-rsm/lockstep/examples/exchange/book"
	"github.com/lockstep-rsm/lockstep/examples/exchange/trading"
)

// enter checks a new order, and matches it.
func (v *Venue) enter(from Session, a *account, o *trading.Order) trading.Reason {
	in := v.instruments[0]
	if o.Instrument != (trading.Symbol{}) {
		in = v.bySymbol[o.Instrument]
		if in == nil {
			return trading.UnknownInstrument
		}
	}
	if _, r := v.find(a, o.ID); r != book.None {
		return trading.DuplicateID
	}
	// The anonymous account is everybody's, so it has no share of its own.
	if o.MayRest() && (v.resting >= v.maxResting || a.orders.Len() >= v.maxRestingPerAccount && a.name != trading.Anonymous) {
		return trading.BookFull
	}
	t := taker{Order: o, session: from, account: a, instrument: in}
	if reason := t.rejectReason(book.None); reason != trading.NoReason {
		return reason
	}
	if o.TimeInForce == trading.GTT {
		switch expiry := time.Unix(0, o.Expiry); {
		case !expiry.After(v.host.Now()):
			return trading.ExpiryPassed
		case v.LongestLife != 0 && expiry.Sub(v.host.Now()) > v.LongestLife:
			return trading.ExpiryTooFar
		case !v.host.SetTimer(Timer{Account: a.number, ID: o.ID}, expiry):
			return trading.LimitReached
		}
	}
	v.host.Report(from, t.report(trading.Accepted, trading.NoReason))
	v.match(&t)
	return trading.NoReason
}

// amend carries out a Cancel, Reduce or Modify. Any session of the account may amend any of its orders.
func (v *Venue) amend(from Session, a *account, o *trading.Order) trading.Reason {
	in, r := v.find(a, o.ID)
	if r == book.None || o.Instrument != (trading.Symbol{}) && o.Instrument != in.symbol {
		return trading.NotResting
	}
	switch old := in.book.At(r); o.Action {
	case trading.Cancel:
		v.cancel(in, r, from, trading.NoReason)
	case trading.Reduce:
		cut := min(o.Quantity, old.Quantity)
		v.tell(old.Terms.group, from, trading.Report{
			Event: trading.Reduced, Account: a.name, ID: o.ID, Side: old.Side, Price: old.Price, Quantity: old.Quantity - cut,
		})
		v.reduce(in, r, cut, false)
	default:
		o.TimeInForce, o.Expiry, o.Type, o.SelfTrade = trading.Day, old.Terms.expiry, old.Terms.kind, old.Terms.selfTrade
		o.CancelOnDisconnect = old.Terms.group.cancelOnDisconnect
		t := taker{Order: o, session: from, account: a, instrument: in}
		if reason := t.rejectReason(r); reason != trading.NoReason {
			return reason
		}
		v.tell(old.Terms.group, from, t.report(trading.Modified, trading.NoReason))
		v.take(in, r, old.Quantity, false)
		v.match(&t)
	}
	return trading.NoReason
}

// rejectReason checks an order against the book and its account as they would be without the order that it replaces.
//
// A limit order needs the funds for all of it at its own price. A market buy has no price, so it needs
// what the offers that it would take now cost.
func (t *taker) rejectReason(replaced book.Ref) trading.Reason {
	if reason := t.control(); reason != trading.NoReason {
		return reason
	}
	funds, need := t.account.funding(t.instrument, t.Side, t.Price, t.Quantity)
	if t.Type == trading.Market && t.Side == trading.Buy {
		_, need = t.preview(t.Quantity, t.SelfTrade, replaced)
	}
	free := funds.free()
	if replaced != book.None {
		if old := t.instrument.book.At(replaced); old.Side == t.Side {
			_, held := t.account.funding(t.instrument, old.Side, old.Price, old.Quantity)
			free += held
		}
	}
	if need > free {
		return shortOf(t.Side == trading.Buy)
	}
	if t.Type == trading.PostOnly {
		if crossed, _ := t.preview(1, trading.Allow, replaced); crossed > 0 {
			return trading.WouldTrade
		}
	}
	return trading.NoReason
}

// preview returns how much of a quantity match would fill, and at what cost, which stops at math.MaxInt64.
// It must pass over and stop at the same orders as match does.
func (t *taker) preview(quantity int64, selfTrade trading.SelfTrade, replaced book.Ref) (filled, cost int64) {
	orders, limit := t.instrument.book, t.limit()
	for r := orders.First(t.Side.Opposite(), limit); r != book.None && filled < quantity; r = orders.Next(r, limit) {
		maker := orders.At(r)
		switch g := maker.Terms.group; {
		case r == replaced || g.purge != nil:
		case g.account == t.account && selfTrade == trading.CancelTaker:
			return filled, cost
		case g.account == t.account && selfTrade == trading.CancelMaker:
		default:
			fill := min(quantity-filled, maker.Quantity)
			filled += fill
			cost += min(fill*maker.Price, math.MaxInt64-cost)
		}
	}
	return filled, cost
}
