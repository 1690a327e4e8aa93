package feed

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/lockstep-rsm/lockstep/examples/exchange/trading"
	"github.com/lockstep-rsm/lockstep/examples/exchange/wire"
)

// slotsPerSecond is how many parts a second's orders are sent in.
const slotsPerSecond = 20

// Sender sends orders for the script that Run calls, on that script's goroutine.
type Sender struct {
	session Session
	shared  *shared
	msg     []byte
	sent    int
	settled int // the orders up to here are known to be applied
	began   time.Time
	// cancelsAll is set if an order may be answered before all that it causes has happened.
	cancelsAll bool
}

// Unsent takes all the orders of a feed, and returns those that no earlier process has had applied.
func (s *Sender) Unsent(orders []trading.Order) []trading.Order {
	applied := orders[:min(s.sent, len(orders))]
	s.cancelsAll = slices.ContainsFunc(applied, func(o trading.Order) bool { return o.Action == trading.CancelAll })
	return orders[len(applied):]
}

// Send sends orders as fast as the cluster takes them. It does not wait for their reports.
func (s *Sender) Send(ctx context.Context, orders []trading.Order) error {
	if s.sent == s.settled {
		now := time.Now()
		s.shared.resumed.Store(&now)
		if s.began.IsZero() {
			s.began = now
		}
	}
	for _, order := range orders {
		s.msg = wire.AppendOrder(s.msg[:0], order)
		if _, err := s.session.Send(ctx, s.msg); err != nil {
			return err
		}
		s.sent++
		s.cancelsAll = s.cancelsAll || order.Action == trading.CancelAll
	}
	return nil
}

// Settle waits until every order sent has been applied.
func (s *Sender) Settle(ctx context.Context) error {
	if err := s.session.Flush(ctx); err != nil {
		return err
	}
	s.settled = s.sent
	return nil
}

// finish settles, and waits for the last slice of any mass cancel, whose reports a close would cut off.
func (s *Sender) finish(ctx context.Context) error {
	err := s.Settle(ctx)
	for err == nil && s.cancelsAll && int(s.shared.finished.Load()) < s.sent {
		select {
		case _, open := <-s.shared.moved:
			if !open {
				err = errors.New("the session ended during a cancel_all")
			}
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	return err
}

// InFlight returns how many of the orders sent have no report yet.
func (s *Sender) InFlight() int { return s.sent - int(s.shared.answered.Load()) }

// SendAtRate sends orders so that no second, wherever it starts, holds more than rate of them.
// The rate must be positive.
//
// A token bucket would not do: the session queues orders during a failover, and the new leader would get
// them in one burst. So each slot settles before the next, and waits until a second after the slot that
// it replaces has settled. Time lost in a stall is never made up.
func (s *Sender) SendAtRate(ctx context.Context, orders []trading.Order, rate int) error {
	slots := min(rate, slotsPerSecond)
	freeAt := make([]time.Time, slots)
	var due time.Time
	for slot := 0; len(orders) > 0; slot = (slot + 1) % slots {
		quota := rate / slots
		if slot < rate%slots {
			quota++
		}
		quota = min(quota, len(orders))

		select {
		case <-time.After(max(time.Until(due), time.Until(freeAt[slot]))):
		case <-ctx.Done():
			return ctx.Err()
		}
		due = time.Now().Add(time.Second / time.Duration(slots))
		if err := s.Send(ctx, orders[:quota]); err != nil {
			return err
		}
		if err := s.Settle(ctx); err != nil {
			return err
		}
		freeAt[slot] = time.Now().Add(time.Second)
		orders = orders[quota:]
	}
	return nil
}
