package venue

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/examples/exchange/book"
	"github.com/lockstep-rsm/lockstep/examples/exchange/trading"
)

var (
	acme    = trading.Symbol{'A', 'C', 'M', 'E'}
	symbols = []trading.Symbol{trading.Demo, acme}
	traders = []string{"alice", "alice", "bob", "carol"} // by session
)

type owned struct {
	account string
	asset   trading.Symbol
}

type priced struct {
	instrument trading.Symbol
	side       trading.Side
	price      int64
}

// day is a random day of trading on two venues, one of which is often restored from its snapshot.
type day struct {
	*testing.T
	random    *rand.Rand
	venues    [2]*Venue
	worlds    [2]*recorder
	sessions  []Session // by trader
	principal map[Session]string
	seen      map[string]int

	// These follow from the orders and the output alone.
	model  naiveBooks
	supply map[trading.Symbol]int64
	ledger map[owned]int64
	levels map[priced]int64
}

func TestMoneyIsConservedAndEveryViewAgrees(t *testing.T) {
	seen := map[string]int{}
	for seed := range uint64(20) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			d := newDay(t, seed, seen)
			for range 2000 {
				d.step()
				d.checkMoney()
				d.checkOrders()
			}
		})
	}
	for _, what := range []fmt.Stringer{
		trading.Trade, trading.Filled, trading.Modified, trading.CancelledAll, trading.NotEnoughCash, trading.NotEnoughStock,
		trading.WouldTrade, trading.Unfilled, trading.Expired, trading.Prevented, trading.Disconnected, trading.AllCancelled,
	} {
		require.Greater(t, seen[what.String()], 50, what)
	}
	require.Greater(t, seen["restored while purging"], 50)
}

func newDay(t *testing.T, seed uint64, seen map[string]int) *day {
	d := &day{
		T: t, random: rand.New(rand.NewPCG(seed, 0)), seen: seen, principal: map[Session]string{1: "ops"}, sessions: make([]Session, len(traders)),
		supply: map[trading.Symbol]int64{trading.Cash: PlayMoney, trading.Demo: PlayMoney},
		ledger: map[owned]int64{{"", trading.Cash}: PlayMoney, {"", trading.Demo}: PlayMoney},
		levels: map[priced]int64{},
	}
	for i := range d.venues {
		d.worlds[i] = newRecorder()
		d.venues[i] = New(d.worlds[i])
	}
	d.both(func(v *Venue) {
		v.Apply(Sender{Session: 1, Principal: "ops", Operator: true}, trading.Order{Action: trading.List, Instrument: acme})
	})
	for i, name := range traders {
		d.open(i)
		d.transfer(trading.Deposit, name, trading.Cash, 5000)
		d.transfer(trading.Deposit, name, symbols[i%2], 150)
	}
	return d
}

func pick[T any](d *day, from ...T) T { return from[d.random.IntN(len(from))] }

// same is require.Equal without its cost.
func (d *day) same(want, got any, what string) {
	if !reflect.DeepEqual(want, got) {
		require.Equal(d, want, got, what)
	}
}

func (d *day) open(trader int) {
	d.sessions[trader] = Session(len(d.principal) + 1)
	d.principal[d.sessions[trader]] = traders[trader]
}

// both does the same to each venue, and follows the output.
func (d *day) both(do func(*Venue)) output {
	for _, v := range d.venues {
		v.sliceOrders = 2
		do(v)
	}
	out := d.worlds[0].drain()
	d.same(out, d.worlds[1].drain(), "the output of a restored venue")
	for _, r := range out.Reports {
		d.seen[r.Event.String()]++
		d.seen[r.Reason.String()]++
		if who := d.principal[r.To]; who != "ops" {
			d.same(who, r.Account, "whose report it is")
		}
	}
	for _, c := range out.Changes {
		d.levels[priced{c.Instrument, c.Side, c.Price}] = c.Quantity
		if c.Quantity == 0 {
			delete(d.levels, priced{c.Instrument, c.Side, c.Price})
		}
	}
	for _, f := range out.Fills {
		bought := map[trading.Side]int64{trading.Buy: f.Quantity, trading.Sell: -f.Quantity}[f.Side]
		d.ledger[owned{f.Account, f.Instrument}] += bought
		d.ledger[owned{f.Account, trading.Cash}] -= bought * f.Price
	}
	return out
}

func (d *day) step() {
	trader := d.random.IntN(len(traders))
	switch roll, session := d.random.IntN(100), d.sessions[trader]; {
	case roll < 3:
		asset, amount := pick(d, trading.Cash, trading.Demo, acme), 1+d.random.Int64N(60)
		if asset == trading.Cash {
			amount *= 50
		}
		d.transfer(pick(d, trading.Deposit, trading.Withdraw), traders[trader], asset, amount)
	case roll < 5:
		end := (*Venue).Disconnect
		if roll == 4 {
			end = (*Venue).Close
			d.open(trader)
		}
		d.both(func(v *Venue) { end(v, session) })
		d.model = d.model.without(func(o naiveOrder) bool { return o.session == session && o.CancelOnDisconnect })
	case roll < 10:
		d.passTime()
	case roll < 15 && d.venues[0].Purging():
		d.both((*Venue).Purge)
	case roll < 20:
		d.restore()
	default:
		d.trade(naiveOrder{Order: d.order(traders[trader]), session: session})
	}
}

func (d *day) transfer(action trading.Action, account string, asset trading.Symbol, amount int64) {
	o := trading.Order{Action: action, Account: account, Instrument: asset, Quantity: amount}
	if d.both(func(v *Venue) { v.Apply(Sender{Session: 1, Principal: "ops", Operator: true}, o) }).Reports[0].Event != trading.Done {
		return
	}
	if action == trading.Withdraw {
		amount = -amount
	}
	d.supply[asset] += amount
	d.ledger[owned{account, asset}] += amount
}

func (d *day) passTime() {
	now := d.worlds[0].now.Add(time.Second)
	d.worlds[0].now, d.worlds[1].now = now, now
	for _, timer := range slices.SortedFunc(maps.Keys(d.worlds[0].timers), func(a, b Timer) int {
		return cmp.Or(cmp.Compare(a.Account, b.Account), cmp.Compare(a.ID, b.ID))
	}) {
		if !d.worlds[0].timers[timer].After(now) {
			d.both(func(v *Venue) { v.Expire(timer) })
		}
	}
	d.model = d.model.without(func(o naiveOrder) bool { return o.Expiry != 0 && o.Expiry <= now.UnixNano() })
}

func (d *day) restore() {
	snapshot := snapshotOf(d, d.venues[1])
	d.same(snapshotOf(d, d.venues[0]), snapshot, "the snapshot of a restored venue")
	var err error
	d.venues[1], err = Restore(d.worlds[1], bytes.NewReader(snapshot))
	require.NoError(d, err)
	if d.venues[1].Purging() {
		d.seen["restored while purging"]++
	}
}

func (d *day) order(account string) trading.Order {
	o := trading.Order{
		Account: account, ID: trading.OrderID(d.random.IntN(30)), Side: pick(d, trading.Buy, trading.Sell),
		Price: 40 + d.random.Int64N(12), Quantity: 1 + d.random.Int64N(25),
		Action: pick(d, trading.New, trading.New, trading.New, trading.New, trading.New, trading.Modify, trading.Reduce, trading.Cancel),
	}
	o.Price += 6 * int64(o.Side)
	if d.random.IntN(60) == 0 {
		o.Action, o.Instrument = trading.CancelAll, pick(d, trading.Symbol{}, acme)
	} else if o.Action == trading.New {
		o.Instrument, o.CancelOnDisconnect = pick(d, symbols...), pick(d, true, false)
		o.SelfTrade = pick(d, trading.Allow, trading.CancelTaker, trading.CancelMaker)
		o.TimeInForce = pick(d, trading.Day, trading.Day, trading.Day, trading.GTT, trading.GTT, trading.IOC, trading.FOK)
		if o.TimeInForce == trading.GTT {
			o.Expiry = d.worlds[0].now.Add(time.Duration(1+d.random.IntN(8)) * time.Second).UnixNano()
		}
		if unusual := d.random.IntN(3) == 0; unusual && o.MayRest() {
			o.Type = trading.PostOnly
		} else if unusual {
			o.Type, o.Price = trading.Market, 0
		}
	}
	return o
}

func (d *day) trade(o naiveOrder) {
	out := d.both(func(v *Venue) { v.Apply(Sender{Session: o.session, Principal: o.Account}, o.Order) })
	var reason trading.Reason
	if last := out.Reports[len(out.Reports)-1]; last.Event == trading.Rejected {
		reason = last.Reason
	}
	if reason == trading.NotEnoughCash || reason == trading.NotEnoughStock {
		return
	}
	after, want, wantReason := d.model.apply(o)
	d.same(wantReason, reason, "the reason")
	if reason == trading.NoReason {
		d.model = after
	}
	var got []match
	for _, f := range out.Fills {
		if f.Maker {
			got = append(got, match{f.Account, f.ID, f.Price, f.Quantity})
		}
	}
	d.same(want, got, "the trades")
}

func (d *day) checkMoney() {
	sums := map[trading.Symbol]int64{}
	for _, a := range d.venues[1].accounts {
		for _, asset := range []trading.Symbol{trading.Cash, trading.Demo, acme} {
			h := a.holding(asset)
			sums[asset] += h.total
			d.same(d.ledger[owned{a.name, asset}], h.total, "a balance against transfers and fills")
			d.same(true, 0 <= h.held && h.held <= h.total, "no account is overdrawn")
		}
	}
	d.same(d.supply, sums, "all balances against deposits less withdrawals")
	d.same(d.supply, d.venues[1].supply, "the supply")
}

func (d *day) checkOrders() {
	v, held, levels, live, expiring := d.venues[1], map[owned]int64{}, map[priced]int64{}, 0, 0
	for _, in := range v.instruments {
		for side, limit := range map[trading.Side]int64{trading.Buy: 1, trading.Sell: trading.MaxPrice} {
			for _, level := range in.book.Levels(side, 0, 1000) {
				levels[priced{in.symbol, side, level.Price}] = level.Quantity
			}
			for r := in.book.First(side, limit); r != book.None; r = in.book.Next(r, limit) {
				o := in.book.At(r)
				name := o.Terms.group.account.name
				if side == trading.Buy {
					held[owned{name, trading.Cash}] += o.Price * o.Quantity
				} else {
					held[owned{name, in.symbol}] += o.Quantity
				}
				expiring += int(bit(o.Terms.expiry != 0))
				if o.Terms.group.purge == nil {
					live++
					i := d.model.find(name, o.Terms.id)
					d.same(true, i >= 0 && d.model[i].Quantity == o.Quantity && d.model[i].Price == o.Price, "a live order is the model's")
				} else {
					d.same(true, v.Purging(), "a dead order will be removed")
				}
			}
		}
	}
	d.same(len(d.model), live, "the number of live orders")
	d.same(expiring, len(d.worlds[1].timers), "the number of timers")
	d.same(levels, d.levels, "the books against the published changes")
	for key := range d.ledger {
		d.same(held[key], v.byName[key.account].holding(key.asset).held, "what is held against what rests")
	}
}
