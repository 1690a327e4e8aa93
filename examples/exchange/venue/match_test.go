package venue

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/examples/exchange/trading"
)

func TestModifyLosesPriorityAndReduceKeepsIt(t *testing.T) {
	r := newRig(t)
	r.send(nobody, "new,1,buy,100,5,day", "new,2,buy,100,5,day", "new,3,buy,101,5,day")
	r.expect(r.send(nobody, "modify,1,buy,100,4", "reduce,2,,,2", "new,9,sell,100,20,ioc"),
		"1: modified 1 4@100", "1: reduced 2 3@100", "1: accepted 9 20@100",
		"1: trade 9 5@101, maker 3", "1: trade 9 3@100, maker 2", "1: trade 9 4@100, maker 1", "1: cancelled 9 8@100")
}

func TestARejectedOrderChangesNothing(t *testing.T) {
	r := newRig(t)
	r.send(nobody, "new,1,sell,100,5,day")
	for row, want := range map[string]trading.Reason{
		"new,2,buy,0,1,day":                           trading.PriceNotPositive,
		"new,2,buy,-9223372036854775808,1,day":        trading.PriceNotPositive,
		"new,2,buy,1000000000000001,1,day":            trading.PriceTooLarge,
		"new,2,buy,100,0,day":                         trading.QuantityNotPositive,
		"new,2,buy,100,1000000000000001,day":          trading.QuantityTooLarge,
		"new,2,buy,4294967296,2147483648,day":         trading.ValueOverflows,
		"new,2,buy,4294967296,4294967296,day":         trading.ValueOverflows,
		"new,1,buy,100,1,day":                         trading.DuplicateID,
		"cancel,2":                                    trading.NotResting,
		"modify,1,sell,100,0":                         trading.QuantityNotPositive,
		"reduce,1,,,-5":                               trading.QuantityNotPositive,
		"new,2,buy,100,1,ioc,market":                  trading.MarketHasPrice,
		"new,2,buy,90,1,ioc,post_only":                trading.TermsConflict,
		"new,2,buy,100,1,day,post_only":               trading.WouldTrade,
		"new,2,buy,90,1,day,,,,,2031-01-01T00:00:00Z": trading.ExpiryMisplaced,
		"new,2,buy,90,1,gtt,,,,,2030-01-01T00:00:00Z": trading.ExpiryPassed,
		"deposit,,,,-1,,,,CASH,alice":                 trading.QuantityNotPositive,
		"withdraw,,,,-1,,,,CASH,alice":                trading.QuantityNotPositive,
		"deposit,,,,1,,,,ACME,alice":                  trading.UnknownInstrument,
		"cancel_all,,,,,,,,ACME":                      trading.UnknownInstrument,
	} {
		r.refusesRow(nobody, row, want)
	}
	for want, spoil := range map[trading.Reason]func(*trading.Order){
		trading.UnknownAction:      func(o *trading.Order) { o.Action = math.MaxUint8 },
		trading.UnknownSide:        func(o *trading.Order) { o.Side = 3 },
		trading.UnknownTimeInForce: func(o *trading.Order) { o.TimeInForce = 0 },
		trading.UnknownType:        func(o *trading.Order) { o.Type = 3 },
		trading.UnknownSelfTrade:   func(o *trading.Order) { o.SelfTrade = 3 },
		trading.ExpiryMisplaced:    func(o *trading.Order) { o.TimeInForce = trading.GTT },
	} {
		o := r.parse("new,2,buy,100,1,day")[0]
		spoil(&o)
		r.refuses(nobody, o, want)
	}
}

func TestAFullBookRefusesOnlyWhatWouldGrowIt(t *testing.T) {
	r := newRig(t)
	r.maxResting, r.maxRestingPerAccount = 3, 2
	r.send(alice, "new,1,sell,100,5,day", "new,2,sell,100,5,day")
	r.refusesRow(alice, "new,3,sell,100,5,day", trading.BookFull)
	r.expect(r.send(bob, "new,1,sell,105,5,day"), "4: accepted 1 5@105")
	r.refusesRow(bob, "new,2,sell,105,5,day", trading.BookFull)
	r.expect(r.send(alice, "modify,1,sell,101,5"), "3: modified 1 5@101")
	r.expect(r.send(bob, "new,2,buy,100,5,ioc", "new,2,sell,105,5,day"),
		"4: accepted 2 5@100", "4: trade 2 5@100", "3: filled 2 5@100", "4: accepted 2 5@105")
}

func TestFillOrKillWithSelfTradePrevention(t *testing.T) {
	const killed = "3: cancelled 9 10@102, could not be filled"
	for row, want := range map[string][]string{
		"new,9,buy,102,10,fok":               {"3: trade 9 4@100", "4: filled 1 4@100", "3: trade 9 5@101, maker 1", "3: trade 9 1@102", "4: filled 2 1@102"},
		"new,9,buy,102,10,fok,,cancel_taker": {killed},
		"new,9,buy,102,10,fok,,cancel_maker": {killed},
		"new,9,buy,102,4,fok,,cancel_taker":  {"3: trade 9 4@100", "4: filled 1 4@100"},
		"new,9,buy,102,9,day,,cancel_taker":  {"3: trade 9 4@100", "4: filled 1 4@100", "3: cancelled 9 5@102, self-trade prevented"},
		"new,9,buy,102,9,fok,,cancel_maker": {
			"3: trade 9 4@100", "4: filled 1 4@100", "3: cancelled 1 5@101, self-trade prevented", "3: trade 9 5@102", "4: filled 2 5@102",
		},
	} {
		r := newRig(t)
		r.send(bob, "new,1,sell,100,4,day", "new,2,sell,102,5,day")
		r.send(alice, "new,1,sell,101,5,day")
		require.Equal(t, want, r.send(alice, row)[1:], row)
	}
}

func TestAModifiedOrderKeepsItsTerms(t *testing.T) {
	r := newRig(t)
	r.send(bob, "new,1,sell,100,5,day")
	r.send(alice, "new,1,buy,90,5,gtt,post_only,,,,2031-01-01T00:00:00Z")
	r.refusesRow(alice, "modify,1,buy,100,5", trading.WouldTrade)
	// It would cross only itself.
	r.expect(r.send(aliceAgain, "modify,1,sell,85,5"), "5: modified 1 5@85", "3: modified 1 5@85")

	require.Len(t, r.world.timers, 1)
	for timer := range r.world.timers {
		r.Expire(timer)
	}
	r.expect(r.heard(), "5: cancelled 1 5@85, expired")
	require.Equal(t, "CASH 10000/0, DEMO 100/0", r.wealth("alice"))
}

func TestTheOrdersOfAMassCancelAreDeadBeforeTheirSlice(t *testing.T) {
	r := newRig(t)
	r.sliceOrders = 1
	r.send(alice, "new,1,sell,100,1,day", "new,2,sell,100,1,day", "new,3,sell,200,1,day", "new,4,sell,200,1,day", "new,5,sell,200,1,day")
	r.expect(r.send(alice, "cancel_all,77"), "3: cancelling 77", "3: cancelled 1 1@100, cancel_all")
	r.expect(r.send(bob, "new,1,buy,100,1,fok"), "4: accepted 1 1@100", "4: cancelled 1 1@100, could not be filled")
	r.expect(r.send(bob, "new,1,buy,100,1,day,post_only"), "4: accepted 1 1@100", "3: cancelled 2 1@100, cancel_all")
	r.expect(r.send(alice, "new,3,sell,300,1,day"), "3: cancelled 3 1@200, cancel_all", "3: accepted 3 1@300")
	for r.Purging() {
		r.Purge()
	}
	r.expect(r.heard(), "3: cancelled 4 1@200, cancel_all", "3: cancelled 5 1@200, cancel_all", "3: cancelled_all 77")
	require.Equal(t, "CASH 10000/0, DEMO 100/1", r.wealth("alice"))
}

func TestADisconnectCancelsOnlyThatSessionsOrdersThatAskedForIt(t *testing.T) {
	r := newRig(t)
	for i, from := range []Sender{alice, aliceAgain} {
		o := r.parse("new,1,sell,100,1,day")[0]
		o.ID, o.CancelOnDisconnect = trading.OrderID(i+1), true
		r.Apply(from, o)
	}
	r.send(alice, "new,3,sell,100,1,day")
	r.Disconnect(alice.Session)
	r.expect(r.heard(), "3: cancelled 1 1@100, session disconnected")
	r.Close(alice.Session)
	r.Close(aliceAgain.Session)
	r.expect(r.heard(), "5: cancelled 2 1@100, session disconnected")
	r.expect(r.send(bob, "new,1,buy,100,1,day"), "4: accepted 1 1@100", "4: trade 1 1@100")
	require.Empty(t, r.groups, "closed sessions leave nothing behind")
	require.Empty(t, r.byName["alice"].groups)
}

// churn returns a step that opens and closes levels, trades and amends, with ids that never repeat,
// in a book that stays at about a thousand orders.
func churn() func() {
	v := New(Reports(func(Session, trading.Report) {}))
	var id trading.OrderID
	step := func() {
		id += 3
		price := int64(id * 7919 % 5000)
		v.Apply(nobody, trading.Order{Action: trading.New, ID: id, Side: trading.Buy, Price: 1 + price, Quantity: 10, TimeInForce: trading.Day})
		v.Apply(nobody, trading.Order{Action: trading.Reduce, ID: id, Quantity: 1})
		v.Apply(nobody, trading.Order{Action: trading.New, ID: id + 1, Side: trading.Sell, Price: 9000, Quantity: 10, TimeInForce: trading.Day})
		v.Apply(nobody, trading.Order{Action: trading.Modify, ID: id + 1, Side: trading.Sell, Price: 6000 + price, Quantity: 5})
		v.Apply(nobody, trading.Order{Action: trading.New, ID: id + 2, Side: trading.Buy, Quantity: 5, TimeInForce: trading.FOK, Type: trading.Market})
		v.Apply(nobody, trading.Order{Action: trading.Cancel, ID: id - 3000})
	}
	for range 10_000 {
		step()
	}
	return step
}

func TestASteadyVenueDoesNotAllocate(t *testing.T) {
	require.Zero(t, testing.AllocsPerRun(10_000, churn()))
}

func BenchmarkSixOrders(b *testing.B) {
	step := churn()
	b.ReportAllocs()
	for b.Loop() {
		step()
	}
}
