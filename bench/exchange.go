package main

import (
	"bytes"
	"fmt"
	"sync"

	"github.com/lockstep-rsm/lockstep/bench/harness"
	"github.com/lockstep-rsm/lockstep/examples/exchange/engine"
	"github.com/lockstep-rsm/lockstep/examples/exchange/orderflow"
	"github.com/lockstep-rsm/lockstep/examples/exchange/trading"
	"github.com/lockstep-rsm/lockstep/examples/exchange/venue"
	"github.com/lockstep-rsm/lockstep/examples/exchange/wire"
)

const (
	flowOrders = 200_000
	// sweeps is how many orders at the start of the flow empty the book, one for each side.
	sweeps        = 2
	sweepPrice    = 1_000_000
	sweepQuantity = 1_000_000_000_000
	// sessionShift puts a session's index above any order id of the flow.
	sessionShift = 32
)

// exchange sends a cycle of orders again and again. The cycle starts by emptying the book, so the book
// stays bounded, and a lone session's replies are known beforehand: checking them costs a comparison
// instead of a second matching engine.
func exchange() harness.Workload {
	flow := sync.OnceValue(newOrderCycle)
	return harness.Workload{
		Name: "exchange", PayloadBytes: wire.OrderSize, Service: engine.New,
		Generator: func(session, sessions int) harness.Generator {
			return &trader{cycle: flow(), firstID: trading.OrderID(session) << sessionShift, alone: sessions == 1}
		},
	}
}

// orderCycle holds the reply to order i at replies[ends[i-1]:ends[i]], for all but the sweeps.
type orderCycle struct {
	orders  []trading.Order
	replies []byte
	ends    []uint32
}

func newOrderCycle() *orderCycle {
	c := &orderCycle{orders: append([]trading.Order{
		{Action: trading.New, Side: trading.Buy, Price: sweepPrice, Quantity: sweepQuantity, TimeInForce: trading.IOC, ID: flowOrders + 1},
		{Action: trading.New, Side: trading.Sell, Price: 1, Quantity: sweepQuantity, TimeInForce: trading.IOC, ID: flowOrders + 2},
	}, orderflow.Generate(1, flowOrders-sweeps)...)}
	var reply []byte
	model := venue.New(venue.Reports(func(_ venue.Session, r trading.Report) { reply = wire.AppendReport(reply, r) }))
	for _, order := range c.orders {
		reply = reply[:0]
		model.Apply(venue.Sender{Session: 1}, order)
		c.replies = append(c.replies, reply...)
		c.ends = append(c.ends, uint32(len(c.replies)))
	}
	return c
}

// trader is one session's place in the cycle. Message owns message, and Check owns reports.
type trader struct {
	cycle   *orderCycle
	firstID trading.OrderID
	alone   bool
	message []byte
	reports []trading.Report
}

func (t *trader) Message(n uint64) []byte {
	order := t.cycle.orders[(n-1)%flowOrders]
	order.ID += t.firstID
	t.message = wire.AppendOrder(t.message[:0], order)
	return t.message
}

func (t *trader) Check(n uint64, reply []byte) (last bool, err error) {
	i := (n - 1) % flowOrders
	if t.alone && n > 0 && i >= sweeps {
		if want := t.cycle.replies[t.cycle.ends[i-1]:t.cycle.ends[i]]; !bytes.Equal(reply, want) {
			return false, fmt.Errorf("it is %x, and a local book gives %x", reply, want)
		}
		return true, nil
	}
	// What an order meets in the book is not known here, but whose reports these must be is.
	var whole bool
	t.reports, whole = wire.DecodeReports(t.reports[:0], reply)
	if !whole {
		return false, fmt.Errorf("its %d bytes are not whole reports", len(reply))
	}
	for _, r := range t.reports {
		answers := n > 0 && r.ID == t.cycle.orders[i].ID+t.firstID && r.Event >= trading.Accepted && r.Event <= trading.Rejected
		// Another session's order has filled one of this session's.
		unasked := n == 0 && !t.alone && r.ID>>sessionShift == t.firstID>>sessionShift && r.Event == trading.Filled
		if !answers && !unasked {
			return false, fmt.Errorf("message %d got the report %+v", n, r)
		}
	}
	return n > 0 && !wire.Continued(reply), nil
}
