// Package orderflow makes up plausible orders, for the demo and for tests.
package orderflow

import (
	"math/rand/v2"

	"github.com/lockstep-rsm/lockstep/examples/exchange/trading"
)

const (
	openingPrice = 10_000
	// Only this many of the latest orders are amended, so that most amendments find theirs still resting.
	recentOrders = 2_000
)

// Generate returns n orders around a wandering price. The same seed gives the same orders.
// They include every action, and amendments that come too late and are rejected.
func Generate(seed uint64, n int) []trading.Order {
	m := market{random: rand.New(rand.NewPCG(seed, 0)), mid: openingPrice}
	orders := make([]trading.Order, n)
	for i := range orders {
		orders[i] = m.next()
	}
	return orders
}

type market struct {
	random *rand.Rand
	mid    int64
	lastID trading.OrderID
	open   []trading.Order // entered and not cancelled; some have traded away
}

func (m *market) next() trading.Order {
	if m.random.IntN(50) == 0 {
		m.mid = max(m.mid+m.random.Int64N(3)-1, openingPrice/2)
	}
	roll := m.random.IntN(100)
	if roll < 48 || len(m.open) == 0 {
		return m.enter()
	}
	i := m.random.IntN(len(m.open))
	target := m.open[i]
	switch {
	case roll < 56:
		return trading.Order{Action: trading.Modify, ID: target.ID, Side: target.Side, Price: m.price(target.Side), Quantity: m.quantity()}
	case roll < 60:
		return trading.Order{Action: trading.Reduce, ID: target.ID, Quantity: m.quantity()}
	}
	m.open[i] = m.open[len(m.open)-1]
	m.open = m.open[:len(m.open)-1]
	return trading.Order{Action: trading.Cancel, ID: target.ID}
}

func (m *market) enter() trading.Order {
	m.lastID++
	side := trading.Buy + trading.Side(m.random.IntN(2))
	o := trading.Order{Action: trading.New, ID: m.lastID, Side: side, Price: m.price(side), Quantity: m.quantity(), TimeInForce: trading.Day}
	switch {
	case m.random.IntN(10) == 0:
		o.TimeInForce, o.Price = trading.IOC, m.mid
	case len(m.open) < recentOrders:
		m.open = append(m.open, o)
	default:
		m.open[m.random.IntN(recentOrders)] = o
	}
	return o
}

// price is mostly on the passive side of the mid price, and now and then across it.
func (m *market) price(side trading.Side) int64 {
	away := m.random.Int64N(30) - 3
	if side == trading.Buy {
		return m.mid - away
	}
	return m.mid + away
}

func (m *market) quantity() int64 { return 10 * (1 + m.random.Int64N(20)) }
