package venue

import (
	"slices"

	"github.com/lockstep-rsm/lockstep/examples/exchange/book"
	"github.com/lockstep-rsm/lockstep/examples/exchange/trading"
)

// sliceOrders is how many orders a purge removes before others have a turn.
const sliceOrders = 1000

// purge is a mass cancel. Its orders are dead from the start, so it is safe to take them out of the books
// in slices, and a million of them hold up nobody's trading.
type purge struct {
	groups []*group
	reason trading.Reason
	// asker sent the CancelAll with this id for this account. After a disconnect it is 0.
	asker   Session
	account string
	id      trading.OrderID
}

func (v *Venue) cancelAll(from Session, a *account, o *trading.Order) trading.Reason {
	only := v.bySymbol[o.Instrument]
	if only == nil && o.Instrument != (trading.Symbol{}) {
		return trading.UnknownInstrument
	}
	p := &purge{reason: trading.AllCancelled, asker: from, account: a.name, id: o.ID}
	for _, g := range a.groups {
		if only == nil || g.instrument == only {
			p.groups = append(p.groups, g)
		}
	}
	v.host.Report(from, trading.Report{Event: trading.Cancelling, Account: a.name, ID: o.ID})
	v.begin(p)
	return trading.NoReason
}

// Disconnect cancels the orders of a session that asked for that.
func (v *Venue) Disconnect(s Session) {
	p := &purge{reason: trading.Disconnected}
	for _, g := range v.groups[s] {
		if g.cancelOnDisconnect {
			p.groups = append(p.groups, g)
		}
	}
	v.begin(p)
}

// Close is Disconnect for good. The session's other orders go on resting.
func (v *Venue) Close(s Session) {
	v.Disconnect(s)
	for _, g := range v.groups[s] {
		g.closed = true
		if g.oldest == book.None {
			g.detach()
		}
	}
	delete(v.groups, s)
}

func (v *Venue) begin(p *purge) {
	slices.SortFunc(p.groups, compareGroups)
	sessions := map[Session]bool{}
	for _, g := range p.groups {
		g.purge = p
		g.detach()
		sessions[g.session] = true
	}
	for s := range sessions {
		v.groups[s] = slices.DeleteFunc(v.groups[s], func(g *group) bool { return g.purge != nil })
		if len(v.groups[s]) == 0 {
			delete(v.groups, s)
		}
	}
	v.slice(p)
}

// Purging reports whether dead orders wait for Purge. Only Purge makes it false.
func (v *Venue) Purging() bool { return len(v.purges) > 0 }

// Purge removes a slice of the dead orders. Call it only while Purging.
func (v *Venue) Purge() {
	p := v.purges[0]
	v.purges[0], v.purges = nil, v.purges[1:]
	v.slice(p)
}

// slice finishes p, or queues it behind the others.
func (v *Venue) slice(p *purge) {
	for budget := v.sliceOrders; len(p.groups) > 0; {
		switch g := p.groups[0]; {
		case g.oldest == book.None:
			p.groups = p.groups[1:]
		case budget == 0:
			v.purges = append(v.purges, p)
			return
		default:
			v.cancel(g.instrument, g.oldest, p.asker, p.reason)
			budget--
		}
	}
	if p.asker != 0 {
		v.host.Report(p.asker, trading.Report{Event: trading.CancelledAll, Account: p.account, ID: p.id})
	}
}
