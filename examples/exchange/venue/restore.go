package venue

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/lockstep-rsm/lockstep/examples/exchange/book"
	"github.com/lockstep-rsm/lockstep/examples/exchange/trading"
)

// Restore reads r to its end and returns the venue that it holds. It asks nothing of the host.
func Restore(host Host, r io.Reader) (*Venue, error) {
	in := &decoder{r: bufio.NewReaderSize(r, 64<<10), v: empty(host)}
	in.venue()
	if _, err := in.r.ReadByte(); !errors.Is(err, io.EOF) {
		in.fail(cmp.Or(err, errors.New("bytes follow its end")))
	}
	if len(in.v.instruments) > MaxInstruments || len(in.orders) > MaxResting { // A place could not tell them apart.
		in.fail(fmt.Errorf("it has %d instruments and %d orders, which is beyond this build's limits", len(in.v.instruments), len(in.orders)))
	}
	if in.err != nil {
		return nil, fmt.Errorf("read the exchange's snapshot: %w", in.err)
	}
	slices.SortFunc(in.orders, func(a, b book.Order[terms]) int { return cmp.Compare(a.Terms.entry, b.Terms.entry) })
	for _, o := range in.orders {
		in.v.rest(o.Side, o.Price, o.Quantity, &o.Terms)
	}
	return in.v, nil
}

// decoder keeps its first error, and reads zeros from then on.
type decoder struct {
	r      *bufio.Reader
	err    error
	v      *Venue
	orders []book.Order[terms]
}

func (d *decoder) venue() {
	v := d.v
	if magic, version := d.text(), d.number(); magic != snapshotMagic || version != snapshotVersion {
		d.fail(fmt.Errorf("expected %q version %d, got %q version %d", snapshotMagic, snapshotVersion, magic, version))
	}
	v.entries, v.trades = d.number(), d.number()
	d.list(func() { v.addInstrument(d.symbol()) })
	d.list(func() {
		a := v.addAccount(d.text())
		d.list(func() { v.credit(a, d.symbol(), int64(d.number())) })
	})
	d.groups(v.attach)
	d.list(func() {
		p := &purge{reason: trading.Reason(d.number()), asker: Session(d.number()), account: d.text(), id: trading.OrderID(d.number())}
		d.groups(func(g *group) { g.purge, p.groups = p, append(p.groups, g) })
		v.purges = append(v.purges, p)
	})
}

func (d *decoder) groups(add func(*group)) {
	d.list(func() {
		account, session, instrument := d.number(), d.number(), d.number()
		if account >= uint64(len(d.v.accounts)) || instrument >= uint64(len(d.v.instruments)) {
			d.fail(fmt.Errorf("there is no account %d, or no instrument %d", account, instrument))
			return
		}
		g := &group{account: d.v.accounts[account], groupKey: groupKey{session: Session(session), instrument: d.v.instruments[instrument]}}
		g.cancelOnDisconnect, g.closed = d.number() != 0, d.number() != 0
		add(g)
		for entry := d.number(); entry != 0; entry = d.number() {
			o := book.Order[terms]{Terms: terms{group: g, entry: entry, id: trading.OrderID(d.number())}}
			o.Side, o.Price, o.Quantity = trading.Side(d.number()), int64(d.number()), int64(d.number())
			o.Terms.expiry, o.Terms.kind, o.Terms.selfTrade = int64(d.number()), trading.Type(d.number()), trading.SelfTrade(d.number())
			d.orders = append(d.orders, o)
		}
	})
}

func (d *decoder) fail(err error) {
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	d.err = cmp.Or(d.err, err)
}

func (d *decoder) list(item func()) {
	for n := d.number(); n > 0 && d.err == nil; n-- {
		item()
	}
}

func (d *decoder) number() uint64 {
	if d.err != nil {
		return 0
	}
	n, err := binary.ReadUvarint(d.r)
	d.fail(err)
	return n
}

func (d *decoder) text() string {
	size := d.number()
	if size > trading.MaxAccountName {
		d.fail(fmt.Errorf("a name has %d bytes", size))
		return ""
	}
	text := make([]byte, size)
	_, err := io.ReadFull(d.r, text)
	d.fail(err)
	return string(text)
}

func (d *decoder) symbol() trading.Symbol {
	symbol, err := trading.ParseSymbol(d.text())
	d.fail(err)
	return symbol
}
