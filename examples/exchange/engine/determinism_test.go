package engine_test

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/examples/exchange/engine"
	"github.com/lockstep-rsm/lockstep/examples/exchange/trading"
	"github.com/lockstep-rsm/lockstep/examples/exchange/wire"
	"github.com/lockstep-rsm/lockstep/service"
	"github.com/lockstep-rsm/lockstep/service/servicetest"
)

// floor is an exchange under servicetest, on which each trader has had a deposit of cash and of every instrument.
type floor struct {
	*servicetest.Cluster
	t        *testing.T
	operator *servicetest.Session
}

const endowment = 100_000

var (
	floorTraders     = []string{"alice", "bob", "carol"}
	floorInstruments = []trading.Symbol{trading.Demo, {'A', 'C', 'M', 'E'}}
	floorAssets      = append([]trading.Symbol{trading.Cash}, floorInstruments...)
)

func openFloor(t *testing.T) floor {
	f := floor{Cluster: servicetest.Start(t, engine.New, servicetest.Options{}), t: t}
	f.operator = f.Open(servicetest.Client{Principal: "operator", Admin: true})
	orders := []trading.Order{{Action: trading.List, Instrument: floorInstruments[1]}}
	for _, name := range floorTraders {
		for _, asset := range floorAssets {
			orders = append(orders, trading.Order{Action: trading.Deposit, Account: name, Instrument: asset, Quantity: endowment})
		}
	}
	for _, r := range f.send(f.operator, orders...) {
		require.Equal(t, trading.Done, r.Event)
	}
	return f
}

func (f floor) gateway(name string) *servicetest.Session {
	return f.Open(servicetest.Client{Name: "gateway", Principal: name})
}

func (f floor) send(s *servicetest.Session, orders ...trading.Order) []trading.Report {
	f.t.Helper()
	var messages [][]byte
	for _, o := range orders {
		messages = append(messages, wire.AppendOrder(nil, o))
	}
	s.Send(messages...)
	return f.reports(s)
}

func (f floor) reports(s *servicetest.Session) (reports []trading.Report) {
	for _, reply := range s.Receive() {
		reports = trader{T: f.t}.decode(reports, reply)
	}
	return reports
}

func (f floor) balance(name string, asset trading.Symbol) trading.Balance {
	answer, err := f.Query(service.Query{Principal: name, Request: wire.BalancesRequest{}.Encode()})
	require.NoError(f.t, err)
	balances, ok := wire.DecodeBalances(answer.Payload)
	require.True(f.t, ok)
	for _, b := range balances {
		if b.Asset == asset {
			return b
		}
	}
	return trading.Balance{Asset: asset}
}

func TestADayOfTradingIsTheSameOnATwin(t *testing.T) {
	f := openFloor(t)
	alice, bob := f.gateway("alice"), f.gateway("bob")
	timed, guarded := day(1, trading.Sell, 100, 5), day(2, trading.Sell, 101, 7)
	timed.TimeInForce, timed.Expiry, guarded.CancelOnDisconnect = trading.GTT, f.Time().Add(time.Hour).UnixNano(), true
	f.send(alice, timed, guarded)
	f.Snapshot()

	f.Failover(time.Second)
	require.Equal(t, trading.Trade, f.send(bob, day(1, trading.Buy, 100, 2))[1].Event)
	events := f.Events(wire.FillsStream("alice"))
	fill, _ := wire.DecodeFill(events[len(events)-1].Payload)
	require.Equal(t, trading.Fill{Trade: 1, Account: "alice", Instrument: trading.Demo, ID: 1, Side: trading.Sell, Price: 100, Quantity: 2, Left: 3, Maker: true}, fill)

	alice.Disconnect()
	f.Restart(time.Minute)
	require.EqualValues(t, 3, f.balance("alice", trading.Demo).Held)
	f.Advance(time.Hour)
	alice.Resume()
	require.Equal(t, []trading.Report{
		{Event: trading.Filled, Account: "alice", ID: 1, Side: trading.Sell, Price: 100, Quantity: 2},
		{Event: trading.Cancelled, Account: "alice", ID: 2, Side: trading.Sell, Price: 101, Quantity: 7, Reason: trading.Disconnected},
		{Event: trading.Cancelled, Account: "alice", ID: 1, Side: trading.Sell, Price: 100, Quantity: 3, Reason: trading.Expired},
	}, f.reports(alice))
	require.EqualValues(t, endowment+200, f.balance("alice", trading.Cash).Total)
}

func TestAMassCancelGoesOnFromASnapshotBetweenItsSlices(t *testing.T) {
	f := openFloor(t)
	alice, bob := f.gateway("alice"), f.gateway("bob")
	orders := make([]trading.Order, 4500)
	for i := range orders {
		orders[i] = day(i, trading.Sell, int64(100+i%7), 1)
	}
	f.send(alice, orders...)
	reports := f.send(alice, trading.Order{Action: trading.CancelAll})
	f.Snapshot()
	f.Restart(0)
	reports = append(reports, f.reports(alice)...)
	require.Less(t, len(reports), len(orders), "the cancel has ended too soon for this test")
	require.Len(t, f.send(bob, day(1, trading.Buy, 101, 1)), 1, "an order that is being cancelled has traded")
	f.Advance(0)
	require.Len(t, append(reports, f.reports(alice)...), len(orders)+2)
	require.Zero(t, f.balance("alice", trading.Demo).Held)
}

// choices turns a fuzzer's bytes into small numbers, so that orders meet.
type choices []byte

func (c *choices) below(n int) int {
	if len(*c) == 0 {
		return 0
	}
	choice := int((*c)[0]) % n
	*c = (*c)[1:]
	return choice
}

func (c *choices) order(now time.Time) trading.Order {
	o := day(c.below(12), trading.Buy+trading.Side(c.below(2)), int64(98+c.below(5)), int64(1+c.below(9)))
	o.Instrument, o.SelfTrade, o.CancelOnDisconnect = floorInstruments[c.below(2)], trading.SelfTrade(c.below(3)), c.below(2) == 0
	switch kind := c.below(16); kind {
	case 0, 1, 2, 3:
		o.Action = trading.Cancel + trading.Action(kind)
	case 4, 5, 6:
		o.TimeInForce, o.Expiry = trading.GTT, now.Add(time.Duration(c.below(4))*time.Second).UnixNano()
	case 7:
		o.TimeInForce = trading.IOC + trading.TimeInForce(c.below(2))
	case 8:
		o.Type, o.Price = trading.Market, 0
	case 9:
		o.Type = trading.PostOnly
	}
	return o
}

// FuzzTrading has servicetest compare every step with a twin. At the end, nothing may be lost or still held.
func FuzzTrading(f *testing.F) {
	const maxBytes = 2000
	for seed := range byte(8) {
		steps := make([]byte, maxBytes>>(seed%4))
		_, _ = rand.NewChaCha8([32]byte{seed}).Read(steps)
		f.Add(steps)
	}
	f.Fuzz(func(t *testing.T, steps []byte) {
		f, sessions := openFloor(t), map[string]*servicetest.Session{}
		for c := choices(steps[:min(len(steps), maxBytes)]); len(c) > 0; {
			name := floorTraders[c.below(len(floorTraders))]
			if sessions[name] == nil {
				sessions[name] = f.gateway(name)
			}
			switch s := sessions[name]; c.below(32) {
			case 0:
				s.Disconnect()
			case 1:
				[]func(){s.Close, s.Expire}[c.below(2)]()
				delete(sessions, name)
			case 2, 3:
				f.Advance(time.Duration(c.below(3)) * time.Second)
			case 4:
				f.Failover(time.Second)
			case 5:
				f.Snapshot()
			case 6:
				f.Restart(0)
			case 7:
				_, err := f.Query(service.Query{Request: wire.DepthRequest{Instrument: floorInstruments[c.below(2)]}.Encode()})
				require.NoError(t, err)
			case 8:
				require.NotEmpty(t, s.Call(c[:min(len(c), wire.OrderSize)]))
			default:
				require.NotEmpty(t, f.send(s, c.order(f.Time())))
			}
		}
		for _, name := range floorTraders {
			f.send(f.operator, trading.Order{Action: trading.CancelAll, Account: name})
		}
		for _, asset := range floorAssets {
			var total int64
			for _, name := range floorTraders {
				b := f.balance(name, asset)
				require.Zero(t, b.Held)
				total += b.Total
			}
			require.EqualValues(t, endowment*len(floorTraders), total, "%v", asset)
		}
	})
}
