package engine_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/examples/exchange/trading"
)

func TestABandBoundsEveryTrade(t *testing.T) {
	f := openFloor(t)
	alice, bob := f.gateway("alice"), f.gateway("bob")
	f.send(alice, day(1, trading.Sell, 94, 1), day(2, trading.Sell, 95, 1), day(3, trading.Sell, 106, 1), day(4, trading.Buy, 80, 1))
	require.NoError(t, f.SetConfig("instrument/DEMO", ""))
	require.NoError(t, f.SetConfig("band/DEMO", "95..105", "instrument/DEMO"))
	require.Equal(t, []trading.Report{
		{Event: trading.Cancelled, Account: "alice", ID: 1, Side: trading.Sell, Price: 94, Quantity: 1, Reason: trading.BandMoved},
	}, f.reports(alice))
	f.Snapshot()
	f.Restart(0)

	modify := trading.Order{Action: trading.Modify, ID: 3, Side: trading.Sell, Price: 107, Quantity: 1}
	for _, r := range f.send(alice, day(5, trading.Buy, 106, 1), day(6, trading.Sell, 94, 1), modify) {
		require.Equal(t, trading.OutsideBand, r.Reason)
	}
	market := func(side trading.Side) trading.Order {
		return trading.Order{Action: trading.New, ID: 1, Side: side, Quantity: 5, Type: trading.Market, TimeInForce: trading.IOC}
	}
	traded := func(reports []trading.Report) (prices []int64) {
		for _, r := range reports {
			if r.Event == trading.Trade {
				prices = append(prices, r.Price)
			}
		}
		return prices
	}
	require.Equal(t, []int64{95}, traded(f.send(bob, market(trading.Buy), market(trading.Sell))))

	f.send(alice, day(7, trading.Buy, 105, 1), day(8, trading.Buy, 104, 1))
	require.NoError(t, f.SetConfig("band/DEMO", "95 .. 104", "instrument/DEMO"))
	require.Equal(t, []trading.Report{
		{Event: trading.Cancelled, Account: "alice", ID: 7, Side: trading.Buy, Price: 105, Quantity: 1, Reason: trading.BandMoved},
	}, f.reports(alice))
	require.NoError(t, f.DeleteConfig("band/DEMO"))
	require.Equal(t, []int64{106, 104, 80}, traded(f.send(bob, market(trading.Buy), market(trading.Sell))))
	require.Zero(t, f.balance("alice", trading.Cash).Held)
}

func TestAHaltLetsOrdersOnlyLeave(t *testing.T) {
	f := openFloor(t)
	alice, order := f.gateway("alice"), day(1, trading.Buy, 10, 5)
	order.Instrument = trading.Symbol{'N', 'E', 'W'}
	require.Equal(t, trading.UnknownInstrument, f.send(alice, order)[0].Reason)
	require.NoError(t, f.SetConfig("instrument/NEW", "New Holdings"))
	require.Equal(t, trading.Accepted, f.send(alice, order)[0].Event)
	require.NoError(t, f.SetConfig("halt/NEW", "news pending", "instrument/NEW"))
	order.ID = 2
	reports := f.send(alice, order, trading.Order{Action: trading.Modify, ID: 1, Side: trading.Buy, Price: 11, Quantity: 5},
		trading.Order{Action: trading.Reduce, ID: 1, Quantity: 1}, trading.Order{Action: trading.Cancel, ID: 1}, day(3, trading.Buy, 10, 5))
	require.Equal(t, []trading.Reason{trading.Halted, trading.Halted}, []trading.Reason{reports[0].Reason, reports[1].Reason})
	require.Equal(t, []trading.Event{trading.Reduced, trading.Cancelled, trading.Accepted}, []trading.Event{reports[2].Event, reports[3].Event, reports[4].Event})
	require.NoError(t, f.DeleteConfig("halt/NEW"))
	require.Equal(t, trading.Accepted, f.send(alice, order)[0].Event)
}

func TestTheExchangeRefusesWhatItCannotRunUnder(t *testing.T) {
	f := openFloor(t)
	require.NoError(t, f.SetConfig("instrument/ACME", ""))
	require.NoError(t, f.SetConfig("note/anything", "goes"))
	for _, band := range []string{"", "100", "105..95", "0..5", "1..1000000000000001", "1.5..2", "1,000..2,000", "1..2..3"} {
		require.ErrorContains(t, f.SetConfig("band/ACME", band, "instrument/ACME"), "is not a band")
	}
	for want, err := range map[string]error{
		"the exchange's names are":      f.SetConfig("halts/ACME", ""),
		"write the symbol as ACME":      f.SetConfig("halt/acme", "", "instrument/ACME"),
		"is not a symbol":               f.SetConfig("instrument/MUCHTOOLONG", ""),
		"is what prices are in":         f.SetConfig("instrument/CASH", ""),
		"--depends-on instrument/OTHER": f.SetConfig("halt/OTHER", "", "instrument/ACME"),
		"never delisted":                f.DeleteConfig("instrument/ACME"),
		"the exchange needs 65536":      f.SetConfig("lockstep.max_message_bytes", "63KiB"),
		"the exchange needs 1073741824": f.SetConfig("lockstep.outbox_total_bytes", "512MiB"),
	} {
		require.ErrorContains(t, err, want)
	}
	// There are four accounts, two instruments and the drop copy.
	require.NoError(t, f.SetConfig("lockstep.max_streams", "8"))
	require.NoError(t, f.SetConfig("instrument/LAST", ""))
	require.ErrorContains(t, f.SetConfig("instrument/MORE", ""), "max_streams, which is 8, is reached")
}
