package venue

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/examples/exchange/trading"
)

func TestRestingOrdersHoldFundsAndTradesSettleAtTheMakersPrice(t *testing.T) {
	r := newRig(t)
	r.send(alice, "new,1,buy,90,100,day", "new,2,sell,100,60,day")
	require.Equal(t, "CASH 10000/9000, DEMO 100/60", r.wealth("alice"))
	r.refusesRow(alice, "new,3,buy,91,11,ioc", trading.NotEnoughCash)
	r.refusesRow(alice, "new,3,sell,200,41,day", trading.NotEnoughStock)
	r.refusesRow(operator, "withdraw,,,,1001,,,,CASH,alice", trading.NotEnoughCash)
	r.refusesRow(operator, "withdraw,,,,41,,,,DEMO,alice", trading.NotEnoughStock)

	r.send(bob, "new,1,buy,110,70,day")
	require.Equal(t, "CASH 16000/9000, DEMO 40/0", r.wealth("alice"))
	require.Equal(t, "CASH 4000/1100, DEMO 160/0", r.wealth("bob"))

	r.send(alice, "reduce,1,,,50")
	require.Equal(t, "CASH 16000/4500, DEMO 40/0", r.wealth("alice"))
}

func TestAModifyMayUseWhatItFreesAndLeavesTheOrderIfRefused(t *testing.T) {
	r := newRig(t)
	r.send(alice, "new,1,buy,100,100,day")
	r.expect(r.send(alice, "modify,1,buy,50,200"), "3: modified 1 200@50")
	r.refusesRow(alice, "modify,1,buy,50,201", trading.NotEnoughCash)
	r.refusesRow(alice, "modify,1,sell,60,101", trading.NotEnoughStock)
}

func TestAMarketBuyNeedsWhatItsFillsCost(t *testing.T) {
	r := newRig(t)
	r.send(bob, "new,1,sell,100,50,day", "new,2,sell,5000,2,day")
	r.refusesRow(alice, "new,1,buy,,52,,market", trading.NotEnoughCash)
	r.expect(r.send(alice, "new,1,buy,,51,,market"),
		"3: accepted 1 51@0", "3: trade 1 50@100", "4: filled 1 50@100", "3: trade 1 1@5000", "4: filled 2 1@5000")
	require.Equal(t, "CASH 0/0, DEMO 151/0", r.wealth("alice"))
	r.expect(r.send(alice, "new,2,sell,,5,day,market"), "3: accepted 2 5@0", "3: cancelled 2 5@0")
}

func TestNoSumOverflows(t *testing.T) {
	r := newRig(t)
	// These cost 2^64 together, which would wrap to nothing.
	for id := range trading.OrderID(4) {
		r.Apply(nobody, trading.Order{Action: trading.New, ID: id, Side: trading.Sell, Price: 1 << 32, Quantity: 1 << 30, TimeInForce: trading.Day})
	}
	r.heard()
	r.refusesRow(alice, "new,1,buy,,4294967296,,market", trading.NotEnoughCash)

	deposit := trading.Order{Action: trading.Deposit, Account: "carol", Instrument: trading.Cash, Quantity: math.MaxInt64}
	r.refuses(operator, deposit, trading.LimitReached)
	deposit.Quantity = MaxSupply - PlayMoney - 20_000
	r.Apply(operator, deposit)
	r.expect(r.heard(), "2: done 0")
	r.refusesRow(operator, "deposit,,,,1,,,,CASH,bob", trading.LimitReached)
}

func TestWhoMayDoWhat(t *testing.T) {
	r := newRig(t)
	r.send(alice, "new,1,buy,90,1,day")
	for _, row := range []string{
		"list,,,,,,,,ACME", "deposit,,,,1,,,,CASH,bob", "withdraw,,,,1,,,,CASH,bob", "withdraw,,,,1,,,,CASH,alice",
		"new,2,buy,90,1,day,,,,alice", "cancel,1,,,,,,,,alice", "cancel,2,,,,,,,,alice", "cancel,1,,,,,,,,absent",
		"modify,1,buy,1,1,,,,,alice", "reduce,1,,,1,,,,,alice", "cancel_all,,,,,,,,,alice",
	} {
		r.refusesRow(bob, row, trading.NotPermitted)
	}
	r.refusesRow(operator, "new,2,buy,90,1,day,,,,alice", trading.NotPermitted)
	r.refusesRow(Sender{Session: 9, Principal: "carol"}, "new,1,buy,90,1,day", trading.UnknownAccount)

	for asker, want := range map[Sender]trading.Reason{alice: 0, operator: 0, nobody: 0, bob: trading.NotPermitted} {
		_, reason := r.Balances(asker, "alice")
		require.Equal(t, want, reason, asker)
	}
	r.expect(r.send(operator, "cancel_all,,,,,,,,,alice"),
		"2: cancelling 0", "2: cancelled 1 1@90, cancel_all", "3: cancelled 1 1@90, cancel_all", "2: cancelled_all 0")
}

func TestIdsBelongToTheirAccountAndAreHiddenFromOthers(t *testing.T) {
	r := newRig(t)
	r.send(alice, "new,7,sell,100,5,day")
	r.refusesRow(bob, "cancel,7", trading.NotResting)
	r.refusesRow(aliceAgain, "new,7,sell,100,5,day", trading.DuplicateID)
	r.expect(r.send(bob, "new,7,buy,100,1,day"), "4: accepted 7 1@100", "4: trade 7 1@100", "3: filled 7 1@100")
	r.expect(r.send(alice, "new,8,buy,100,1,day"), "3: accepted 8 1@100", "3: trade 8 1@100, maker 7")
	r.expect(r.send(aliceAgain, "new,8,buy,100,1,day"), "5: accepted 8 1@100", "5: trade 8 1@100, maker 7", "3: filled 7 1@100")
	r.expect(r.send(aliceAgain, "cancel,7"), "5: cancelled 7 2@100", "3: cancelled 7 2@100")
}

func TestInstrumentsHaveTheirOwnBooksAndStock(t *testing.T) {
	r := newRig(t)
	r.refusesRow(alice, "new,1,buy,100,1,day,,,ACME", trading.UnknownInstrument)
	r.refusesRow(operator, "list,,,,,,,,CASH", trading.BadName)
	r.send(operator, "list,,,,,,,,ACME")
	r.refusesRow(operator, "list,,,,,,,,ACME", trading.AlreadyListed)
	r.refusesRow(bob, "new,1,sell,100,1,day,,,ACME", trading.NotEnoughStock)

	r.send(alice, "new,1,buy,100,1,day,,,ACME", "new,2,buy,90,1,day")
	r.expect(r.send(bob, "new,1,sell,100,1,ioc"), "4: accepted 1 1@100", "4: cancelled 1 1@100")
	r.refusesRow(alice, "modify,1,buy,95,1,,,,DEMO", trading.NotResting)
	r.expect(r.send(alice, "cancel_all,,,,,,,,ACME"), "3: cancelling 0", "3: cancelled 1 1@100, cancel_all", "3: cancelled_all 0")
}

func TestANameThatIsNotPlainTextIsNeitherTakenNorRepeated(t *testing.T) {
	r := newRig(t)
	deposit := trading.Order{Action: trading.Deposit, Account: "a\x1b[2J", Instrument: trading.Cash, Quantity: 1}
	r.refuses(operator, deposit, trading.BadName)
	r.refuses(operator, trading.Order{Action: trading.List, Instrument: trading.Symbol{'A', '\n'}}, trading.BadName)
	r.Apply(operator, deposit)
	r.Apply(Sender{Session: 9, Principal: "a,b"}, trading.Order{Action: trading.Cancel})
	for _, report := range r.world.drain().Reports {
		require.Empty(t, report.Account)
	}
}

func TestWhatTheHostRefusesIsRejected(t *testing.T) {
	r := newRig(t)
	r.world.refusing = true
	for _, row := range []string{"list,,,,,,,,ACME", "deposit,,,,1,,,,CASH,carol", "new,1,buy,1,1,gtt,,,,,2031-01-01T00:00:00Z"} {
		r.refusesRow(nobody, row, trading.LimitReached)
	}
}
