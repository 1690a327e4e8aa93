package venue

import (
	"cmp"

	"github.com/lockstep-rsm/lockstep/examples/exchange/book"
	"github.com/lockstep-rsm/lockstep/examples/exchange/trading"
)

// terms is what the venue keeps with an order in a book.
type terms struct {
	group        *group
	id           trading.OrderID
	entry        uint64 // its turn among all orders that have rested
	expiry       int64  // not 0 just if it has a timer
	older, newer book.Ref
	kind         trading.Type
	selfTrade    trading.SelfTrade
}

// place is where an order rests: its Ref times MaxInstruments, plus the number of its instrument. So it is never 0.
type place uint32

// A Ref is at most MaxResting. This does not compile if the limits outgrow a place.
const _ place = (MaxResting+1)*MaxInstruments - 1

func placeOf(in *instrument, r book.Ref) place { return place(r)*MaxInstruments + place(in.number) }

func (v *Venue) at(p place) (*instrument, book.Ref) {
	return v.instruments[p%MaxInstruments], book.Ref(p / MaxInstruments)
}

// group is a list of resting orders that are reported to one session, and that a mass cancel takes
// together. Every resting order is in one.
type group struct {
	groupKey
	account        *account
	oldest, newest book.Ref
	// closed is set once the session has closed. The group then goes with its last order.
	closed bool
	// purge is set once the orders are dead: they stay in the book for a little, but never trade.
	purge *purge
}

type groupKey struct {
	session            Session
	instrument         *instrument
	cancelOnDisconnect bool
}

func compareGroups(a, b *group) int {
	return cmp.Or(
		cmp.Compare(a.account.number, b.account.number),
		cmp.Compare(a.session, b.session),
		cmp.Compare(a.instrument.number, b.instrument.number),
		cmp.Compare(bit(a.cancelOnDisconnect), bit(b.cancelOnDisconnect)),
	)
}

func bit(b bool) uint64 {
	if b {
		return 1
	}
	return 0
}

func (v *Venue) groupFor(a *account, key groupKey) *group {
	if a.latest == nil || a.latest.groupKey != key {
		a.latest = a.groups[key]
		if a.latest == nil {
			a.latest = &group{groupKey: key, account: a}
			v.attach(a.latest)
		}
	}
	return a.latest
}

func (v *Venue) attach(g *group) {
	g.account.groups[g.groupKey] = g
	if !g.closed {
		v.groups[g.session] = append(v.groups[g.session], g)
	}
}

// detach sees to it that no later order joins g.
func (g *group) detach() {
	delete(g.account.groups, g.groupKey)
	g.account.latest = nil
}

// rest puts an order in its book, its group and its account, and holds its funds.
func (v *Venue) rest(side trading.Side, price, quantity int64, t *terms) trading.Level {
	g := t.group
	in := g.instrument
	r, level := in.book.Add(side, price, quantity, *t)
	in.book.At(r).Terms.older = g.newest
	if g.newest == book.None {
		g.oldest = r
	} else {
		in.book.At(g.newest).Terms.newer = r
	}
	g.newest = r
	g.account.orders.Add(t.id, placeOf(in, r))
	v.resting++

	funds, amount := g.account.funding(in, side, price, quantity)
	funds.held += amount
	return level
}

// take undoes rest for part or all of an order, and publishes that. It leaves the order's timer alone.
func (v *Venue) take(in *instrument, r book.Ref, quantity int64, traded bool) {
	order := in.book.At(r)
	g := order.Terms.group
	funds, amount := g.account.funding(in, order.Side, order.Price, quantity)
	funds.held -= amount
	if quantity == order.Quantity {
		g.unlink(&order.Terms)
		g.account.orders.Delete(order.Terms.id)
		v.resting--
	}
	change := trading.Change{Side: order.Side}
	change.Level = in.book.Take(r, quantity)
	if traded {
		change.Traded = quantity
	}
	v.host.Change(in.symbol, change)
}

func (g *group) unlink(t *terms) {
	if t.older == book.None {
		g.oldest = t.newer
	} else {
		g.instrument.book.At(t.older).Terms.newer = t.newer
	}
	if t.newer == book.None {
		g.newest = t.older
	} else {
		g.instrument.book.At(t.newer).Terms.older = t.older
	}
	if g.closed && g.oldest == book.None && g.purge == nil {
		g.detach()
	}
}

// reduce is take for an order that will not be entered again.
func (v *Venue) reduce(in *instrument, r book.Ref, quantity int64, traded bool) {
	if order := in.book.At(r); quantity == order.Quantity && order.Terms.expiry != 0 {
		v.host.CancelTimer(Timer{Account: order.Terms.group.account.number, ID: order.Terms.id})
	}
	v.take(in, r, quantity, traded)
}

// cancel removes an order, and tells its session and the one that asked, if any did.
func (v *Venue) cancel(in *instrument, r book.Ref, asker Session, reason trading.Reason) {
	order := in.book.At(r)
	g := order.Terms.group
	v.tell(g, asker, trading.Report{
		Event: trading.Cancelled, Account: g.account.name, ID: order.Terms.id,
		Side: order.Side, Price: order.Price, Quantity: order.Quantity, Reason: reason,
	})
	v.reduce(in, r, order.Quantity, false)
}

func (v *Venue) tell(g *group, asker Session, r trading.Report) {
	if asker != 0 {
		v.host.Report(asker, r)
	}
	if g.session != asker && !g.closed {
		v.host.Report(g.session, r)
	}
}

// find returns a live order, or book.None. It removes a dead one, so that the id is free at once.
func (v *Venue) find(a *account, id trading.OrderID) (*instrument, book.Ref) {
	p := a.orders.Get(id)
	if p == 0 {
		return nil, book.None
	}
	in, r := v.at(p)
	if purge := in.book.At(r).Terms.group.purge; purge != nil {
		v.cancel(in, r, purge.asker, purge.reason)
		return nil, book.None
	}
	return in, r
}

// Expire cancels the order whose timer has fired.
func (v *Venue) Expire(t Timer) {
	if in, r := v.find(v.accounts[t.Account], t.ID); r != book.None {
		v.cancel(in, r, 0, trading.Expired)
	}
}
