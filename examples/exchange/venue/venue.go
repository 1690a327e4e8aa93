// Package venue is the exchange's rules: who may do what, the checks before a trade, matching and settlement.
//
// It is deterministic, and knows nothing of Lockstep, clocks or files: all that it needs and causes goes
// through a Host. An order is either refused whole or carried out whole.
package venue

import (
	"time"

	"github.com/lockstep-rsm/lockstep/examples/exchange/book"
	"github.com/lockstep-rsm/lockstep/examples/exchange/trading"
)

// These decide what is rejected, so every replica must be built with the same values.
const (
	// MaxResting bounds memory, and all that a sweep causes: its reports must fit in a session's outbox,
	// and its fills in what one entry may publish.
	MaxResting = 2_000_000
	// MaxRestingPerAccount keeps one principal from filling the books.
	MaxRestingPerAccount = 500_000
	MaxAccounts          = 50_000
	MaxInstruments       = 1_000

	// MaxSupply bounds the sum of all balances of one asset. Trades keep that sum, and every resting order
	// is funded, so no balance and no level can overflow.
	MaxSupply = 9_000_000_000_000_000_000
	// PlayMoney is how much cash, and how much of trading.Demo, the anonymous account starts with. So a
	// cluster without authentication trades with no setup, by the same rules as any other.
	PlayMoney = 4_000_000_000_000_000_000
)

// Session names a client's session. None is 0.
type Session uint64

// Sender is where an order came from. Its Principal is empty only if the cluster authenticates nobody.
type Sender struct {
	Session   Session
	Principal string
	// Operator may list instruments, and move money in and out.
	Operator bool
}

// Timer names the expiry of an order.
type Timer struct {
	Account uint32
	ID      trading.OrderID
}

// Host is the venue's world. Its methods must not use the venue.
type Host interface {
	Now() time.Time
	// Report is for one session, which may have closed.
	Report(to Session, r trading.Report)
	Change(instrument trading.Symbol, c trading.Change)
	Fill(f trading.Fill)
	// OpenAccount and OpenInstrument come before a first Fill or Change, and may refuse.
	OpenAccount(name string) bool
	OpenInstrument(symbol trading.Symbol) bool
	// SetTimer asks for a call of Expire, and may refuse.
	SetTimer(t Timer, at time.Time) bool
	CancelTimer(t Timer)
}

// Venue is the state of the exchange, for one goroutine at a time. Its maps are for look-up: whatever
// ranges over one sorts what it finds, since their order differs between replicas.
type Venue struct {
	host Host
	// LongestLife, unless 0, is how far ahead a new order may expire. It is the host's to set, and is in no snapshot.
	LongestLife time.Duration

	accounts    []*account // by number
	byName      map[string]*account
	lastAccount *account      // that of the last order, or nil
	instruments []*instrument // by number
	bySymbol    map[trading.Symbol]*instrument
	supply      map[trading.Symbol]int64

	groups  map[Session][]*group // those of open sessions that no purge has
	purges  []*purge             // unfinished, in turn
	resting int
	entries uint64 // how many orders have ever rested
	trades  uint64

	// order is the copy that Apply works on. As a local variable it would be allocated.
	order trading.Order

	// The limits are fields so that tests can reach them.
	maxResting, maxRestingPerAccount, sliceOrders int
}

type instrument struct {
	number uint32
	symbol trading.Symbol
	book   *book.Book[terms]
	band   Band
	halted bool
}

// New returns a venue with the anonymous account and trading.Demo. The host is not asked to open those.
func New(host Host) *Venue {
	v := empty(host)
	v.addInstrument(trading.Demo)
	anonymous := v.addAccount(trading.Anonymous)
	v.credit(anonymous, trading.Cash, PlayMoney)
	v.credit(anonymous, trading.Demo, PlayMoney)
	return v
}

func empty(host Host) *Venue {
	return &Venue{
		host:       host,
		byName:     map[string]*account{},
		bySymbol:   map[trading.Symbol]*instrument{},
		supply:     map[trading.Symbol]int64{},
		groups:     map[Session][]*group{},
		maxResting: MaxResting, maxRestingPerAccount: MaxRestingPerAccount, sliceOrders: sliceOrders,
	}
}

// Apply carries out o, whatever its fields hold. The sender gets at least one report.
func (v *Venue) Apply(from Sender, o trading.Order) {
	v.order = o
	v.ApplyInPlace(from, &v.order)
}

// ApplyInPlace is Apply without a copy of the order, which is a noticeable part of its cost. It overwrites *o, and does not keep o.
func (v *Venue) ApplyInPlace(from Sender, o *trading.Order) {
	if o.Account == "" {
		o.Account = from.Principal
	}
	if reason := v.carryOut(from, o); reason != trading.NoReason {
		if o.Account != trading.Anonymous && trading.CheckAccountName(o.Account) != nil {
			o.Account = "" // It is not fit to be shown.
		}
		v.host.Report(from.Session, trading.Report{Event: trading.Rejected, Account: o.Account, ID: o.ID, Reason: reason})
	}
}

func (v *Venue) carryOut(from Sender, o *trading.Order) trading.Reason {
	// This comes first, so that no answer tells one account anything of another.
	if !from.may(o) {
		return trading.NotPermitted
	}
	if flaw := o.Flaw(); flaw != trading.NoReason {
		return flaw
	}
	switch o.Action {
	case trading.List:
		return v.list(from.Session, o)
	case trading.Deposit:
		return v.deposit(from.Session, o)
	}
	a := v.account(o.Account)
	if a == nil {
		return trading.UnknownAccount
	}
	switch o.Action {
	case trading.New:
		return v.enter(from.Session, a, o)
	case trading.Withdraw:
		return v.withdraw(from.Session, a, o)
	case trading.CancelAll:
		return v.cancelAll(from.Session, a, o)
	}
	return v.amend(from.Session, a, o)
}

// may lets an operator pull an account's orders, but never trade for it. Where nobody is authenticated,
// no account has an owner.
func (s Sender) may(o *trading.Order) bool {
	switch o.Action {
	case trading.List, trading.Deposit, trading.Withdraw:
		return s.Operator
	case trading.CancelAll:
		return o.Account == s.Principal || s.Operator
	}
	return o.Account == s.Principal || s.Principal == ""
}

func (v *Venue) list(from Session, o *trading.Order) trading.Reason {
	if reason := v.List(o.Instrument); reason != trading.NoReason {
		return reason
	}
	v.host.Report(from, trading.Report{Event: trading.Done, Account: o.Account, ID: o.ID})
	return trading.NoReason
}

func (v *Venue) addInstrument(symbol trading.Symbol) {
	in := &instrument{number: uint32(len(v.instruments)), symbol: symbol, book: book.New[terms](), band: NoBand}
	v.instruments, v.bySymbol[symbol] = append(v.instruments, in), in
}

// Depth returns up to n levels of one side, best first: those beyond a price, or from the best if that is 0.
// It fails if the instrument is not listed.
func (v *Venue) Depth(symbol trading.Symbol, side trading.Side, beyond int64, n int) (levels []trading.Level, ok bool) {
	in := v.bySymbol[symbol]
	if in == nil {
		return nil, false
	}
	return in.book.Levels(side, beyond, n), true
}
