package depth_test

import (
	"cmp"
	"context"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster/clustertest"
	"github.com/lockstep-rsm/lockstep/examples/exchange/depth"
	"github.com/lockstep-rsm/lockstep/examples/exchange/engine"
	"github.com/lockstep-rsm/lockstep/examples/exchange/feed"
	"github.com/lockstep-rsm/lockstep/examples/exchange/orderflow"
	"github.com/lockstep-rsm/lockstep/examples/exchange/trading"
	"github.com/lockstep-rsm/lockstep/examples/exchange/venue"
	"github.com/lockstep-rsm/lockstep/examples/exchange/wire"
)

type discard struct{}

func (discard) Write(int, trading.Report) {}
func (discard) Flush(feed.Progress) error { return nil }

// history is a local venue that can be run up to any event of the market's stream.
type history struct {
	venue.Reports
	venue   *venue.Venue
	orders  []trading.Order
	events  uint64
	changes []byte
}

func newHistory(orders []trading.Order) *history {
	h := &history{Reports: func(venue.Session, trading.Report) {}, orders: orders, events: 1}
	h.venue = venue.New(h)
	return h
}

func (h *history) Change(_ trading.Symbol, c trading.Change) {
	if len(h.changes) == 0 || len(h.changes) >= wire.PartBytes {
		h.events, h.changes = h.events+1, h.changes[:0]
	}
	h.changes = wire.AppendChange(h.changes, c)
}

func (h *history) runTo(event uint64) *history {
	for ; h.events < event && len(h.orders) > 0; h.orders = h.orders[1:] {
		h.changes = h.changes[:0]
		h.venue.Apply(venue.Sender{Session: 1}, h.orders[0])
	}
	return h
}

func (h *history) requireEqual(t *testing.T, m *depth.Mirror) {
	require.Equal(t, h.runTo(m.Cursor.Number).events, m.Cursor.Number, "the mirror is between two orders")
	for _, side := range []trading.Side{trading.Buy, trading.Sell} {
		want, _ := h.venue.Depth(trading.Demo, side, 0, math.MaxInt)
		require.Equal(t, want, m.Levels(side, math.MaxInt), "%s at %s", side, m.Cursor)
	}
}

// deepFlow keeps changing the levels of a book that takes many pages, and ends with a sweep that takes many events.
func deepFlow() (orders []trading.Order) {
	const deep, firstID = 8 * wire.PageLevels, 1 << 40
	far := func(action trading.Action, i int) trading.Order {
		o := trading.Order{Action: action, ID: trading.OrderID(firstID + i%deep), Side: trading.Sell, TimeInForce: trading.Day}
		o.Price, o.Quantity = int64(20_000+i*7919%(3*deep)), int64(1+i%9)
		return o
	}
	for i := range deep {
		orders = append(orders, far(trading.New, i))
	}
	for i, o := range orderflow.Generate(3, 30_000) {
		orders = append(orders, o, far(trading.Modify, 3*i+1))
	}
	return append(orders, trading.Order{Action: trading.New, Side: trading.Buy, Price: 40_000, Quantity: 1 << 30, TimeInForce: trading.IOC})
}

func TestAQueryAndTheStreamGiveTheEnginesBookWhileItTradesAndNodesFail(t *testing.T) {
	const joins = 6
	c := clustertest.Start(t, engine.New, clustertest.Options{})
	orders, session := deepFlow(), c.Dial()

	// Each part is sent in small steps while a mirror joins, so that its pages differ in age.
	parts, sent := make(chan []trading.Order), make(chan error, 1)
	go func() {
		_, err := feed.Run(t.Context(), session, discard{}, func(ctx context.Context, s *feed.Sender) error {
			for range joins {
				for part := range slices.Chunk(<-parts, 200) {
					if err := cmp.Or(s.Send(ctx, part), s.Settle(ctx)); err != nil {
						return err
					}
				}
			}
			return nil
		})
		sent <- err
	}()
	var mirrors []*depth.Mirror
	past := newHistory(orders)
	for i := range joins {
		select {
		case parts <- orders[i*len(orders)/joins : (i+1)*len(orders)/joins]:
		case err := <-sent:
			t.Fatal(err)
		}
		m, err := depth.Join(t.Context(), c.ClientConfig(), trading.Demo)
		require.NoError(t, err)
		defer m.Close()
		past.requireEqual(t, m)
		mirrors = append(mirrors, m)
		if i%2 == 1 {
			c.Restart(c.Members()[i/2])
		}
	}
	require.NoError(t, <-sent)

	past.runTo(math.MaxUint64)
	for _, m := range mirrors {
		for m.Cursor.Number < past.events {
			require.NoError(t, m.Update(t.Context()))
		}
		past.requireEqual(t, m)
	}
	require.Equal(t, trading.Buy, mirrors[0].Trades[0].Taker)

	// This one is the engine's own book: no event follows its queries.
	last, err := depth.Join(t.Context(), c.ClientConfig(), trading.Demo)
	require.NoError(t, err)
	defer last.Close()
	past.requireEqual(t, last)
}
