package venue

import (
	"cmp"
	"slices"

	"github.com/lockstep-rsm/lockstep/examples/exchange/lookup"
	"github.com/lockstep-rsm/lockstep/examples/exchange/trading"
)

type account struct {
	number uint32
	name   string
	cash   holding
	stock  map[trading.Symbol]*holding
	orders lookup.Map[trading.OrderID, place]
	groups map[groupKey]*group // those that no purge has
	// latest is the group of the last order to rest, or nil. The next is likely to join it.
	latest *group
	// lastStock is the holding of lastSymbol, or nil. It saves most look-ups in stock.
	lastStock  *holding
	lastSymbol trading.Symbol
}

// holding keeps 0 <= held <= total. What is held is just what the account's resting orders would need to trade in full.
type holding struct{ total, held int64 }

func (h *holding) free() int64 { return h.total - h.held }

func (v *Venue) addAccount(name string) *account {
	a := &account{
		number: uint32(len(v.accounts)), name: name,
		stock: map[trading.Symbol]*holding{}, groups: map[groupKey]*group{},
	}
	v.accounts, v.byName[name] = append(v.accounts, a), a
	return a
}

// account returns nil if there is none of that name.
func (v *Venue) account(name string) *account {
	if v.lastAccount == nil || v.lastAccount.name != name {
		v.lastAccount = v.byName[name]
	}
	return v.lastAccount
}

// holding makes an empty one where there is none, which no snapshot and no answer shows.
func (a *account) holding(asset trading.Symbol) *holding {
	if asset == trading.Cash {
		return &a.cash
	}
	if a.lastStock == nil || a.lastSymbol != asset {
		a.lastSymbol, a.lastStock = asset, a.stock[asset]
		if a.lastStock == nil {
			a.lastStock = new(holding)
			a.stock[asset] = a.lastStock
		}
	}
	return a.lastStock
}

// funding returns what an order draws on, and how much: cash for a buy, and stock for a sell.
func (a *account) funding(in *instrument, side trading.Side, price, quantity int64) (*holding, int64) {
	if side == trading.Buy {
		return &a.cash, price * quantity
	}
	return a.holding(in.symbol), quantity
}

func shortOf(cash bool) trading.Reason {
	if cash {
		return trading.NotEnoughCash
	}
	return trading.NotEnoughStock
}

// settle is the only way in which anything passes between accounts.
func settle(buyer, seller *account, in *instrument, price, quantity int64) {
	buyer.cash.total -= price * quantity
	seller.cash.total += price * quantity
	seller.holding(in.symbol).total -= quantity
	buyer.holding(in.symbol).total += quantity
}

// credit is the only way in which anything enters or leaves the exchange.
func (v *Venue) credit(a *account, asset trading.Symbol, amount int64) {
	a.holding(asset).total += amount
	v.supply[asset] += amount
}

func (v *Venue) isAsset(s trading.Symbol) bool { return s == trading.Cash || v.bySymbol[s] != nil }

func (v *Venue) deposit(from Session, o *trading.Order) trading.Reason {
	a := v.byName[o.Account]
	switch {
	case !v.isAsset(o.Instrument):
		return trading.UnknownInstrument
	case o.Quantity > MaxSupply-v.supply[o.Instrument]:
		return trading.LimitReached
	case a != nil:
	case trading.CheckAccountName(o.Account) != nil:
		return trading.BadName
	case len(v.accounts) >= MaxAccounts || !v.host.OpenAccount(o.Account):
		return trading.LimitReached
	default:
		a = v.addAccount(o.Account)
	}
	v.credit(a, o.Instrument, o.Quantity)
	v.host.Report(from, trading.Report{Event: trading.Done, Account: a.name, ID: o.ID, Quantity: o.Quantity})
	return trading.NoReason
}

func (v *Venue) withdraw(from Session, a *account, o *trading.Order) trading.Reason {
	switch {
	case !v.isAsset(o.Instrument):
		return trading.UnknownInstrument
	case o.Quantity > a.holding(o.Instrument).free():
		return shortOf(o.Instrument == trading.Cash)
	}
	v.credit(a, o.Instrument, -o.Quantity)
	v.host.Report(from, trading.Report{Event: trading.Done, Account: a.name, ID: o.ID, Quantity: o.Quantity})
	return trading.NoReason
}

// Balances shows a principal its own account, and an operator any. It changes nothing.
func (v *Venue) Balances(asker Sender, name string) ([]trading.Balance, trading.Reason) {
	a := v.byName[name]
	switch {
	case name != asker.Principal && !asker.Operator:
		return nil, trading.NotPermitted
	case a == nil:
		return nil, trading.UnknownAccount
	}
	return v.balances(a), trading.NoReason
}

// balances gives cash, and then the stock that the account has, in the order of listing.
func (v *Venue) balances(a *account) []trading.Balance {
	balances := []trading.Balance{{Asset: trading.Cash, Total: a.cash.total, Held: a.cash.held}}
	for symbol, h := range a.stock {
		if h.total > 0 {
			balances = append(balances, trading.Balance{Asset: symbol, Total: h.total, Held: h.held})
		}
	}
	slices.SortFunc(balances[1:], func(x, y trading.Balance) int {
		return cmp.Compare(v.bySymbol[x.Asset].number, v.bySymbol[y.Asset].number)
	})
	return balances
}
