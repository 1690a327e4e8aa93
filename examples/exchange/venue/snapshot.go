package venue

import (
	"bufio"
	"encoding/binary"
	"io"
	"maps"
	"slices"

	"github.com/lockstep-rsm/lockstep/examples/exchange/book"
)

// A snapshot is unsigned varints. A text is a length and bytes, and a [list] is a count and items:
//
//	"EXCHANGE", version, entries, trades
//	[symbol]
//	[account name, [asset, total]]
//	[group]
//	[purge: reason, asker, account name, id, [group]]
//
//	group: account, session, instrument, cancel on disconnect, closed, its orders, 0
//	order: entry, id, side, price, quantity, expiry, type, self-trade
//
// Empty groups and holdings are left out, so the bytes are the same on a replica that has restored one.
// What is held follows from the orders, and their priority from their entries. Lockstep keeps the checksum
// and the timers.
const (
	snapshotMagic   = "EXCHANGE"
	snapshotVersion = 1
)

// WriteSnapshot writes the venue in the form that Restore reads.
func (v *Venue) WriteSnapshot(w io.Writer) error {
	out := encoder{bufio.NewWriterSize(w, 64<<10)}
	out.text(snapshotMagic)
	out.numbers(snapshotVersion, v.entries, v.trades, uint64(len(v.instruments)))
	for _, in := range v.instruments {
		out.text(in.symbol.String())
	}

	var live []*group
	out.numbers(uint64(len(v.accounts)))
	for _, a := range v.accounts {
		balances := v.balances(a)
		out.text(a.name)
		out.numbers(uint64(len(balances)))
		for _, b := range balances {
			out.text(b.Asset.String())
			out.numbers(uint64(b.Total))
		}
		live = slices.AppendSeq(live, maps.Values(a.groups))
	}
	out.groups(live)

	out.numbers(uint64(len(v.purges)))
	for _, p := range v.purges {
		out.numbers(uint64(p.reason), uint64(p.asker))
		out.text(p.account)
		out.numbers(uint64(p.id))
		out.groups(slices.Clone(p.groups))
	}
	return out.Flush()
}

// encoder leaves errors to Flush, which returns the first.
type encoder struct{ *bufio.Writer }

func (e encoder) numbers(numbers ...uint64) {
	buf := e.AvailableBuffer()
	for _, n := range numbers {
		buf = binary.AppendUvarint(buf, n)
	}
	_, _ = e.Write(buf)
}

func (e encoder) text(s string) {
	e.numbers(uint64(len(s)))
	_, _ = e.WriteString(s)
}

func (e encoder) groups(groups []*group) {
	groups = slices.DeleteFunc(groups, func(g *group) bool { return g.oldest == book.None })
	slices.SortFunc(groups, compareGroups)
	e.numbers(uint64(len(groups)))
	for _, g := range groups {
		e.numbers(uint64(g.account.number), uint64(g.session), uint64(g.instrument.number), bit(g.cancelOnDisconnect), bit(g.closed))
		for r := g.oldest; r != book.None; {
			o := g.instrument.book.At(r)
			t := &o.Terms
			e.numbers(t.entry, uint64(t.id), uint64(o.Side), uint64(o.Price), uint64(o.Quantity), uint64(t.expiry), uint64(t.kind), uint64(t.selfTrade))
			r = t.newer
		}
		e.numbers(0)
	}
}
