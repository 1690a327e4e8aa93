// Package depth keeps a copy of one instrument's price levels: it starts from a query, and goes on with
// the public stream from the cursor that the answer names.
package depth

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/RaduBerinde/btreemap"

	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/examples/exchange/trading"
	"github.com/lockstep-rsm/lockstep/examples/exchange/wire"
)

const (
	keptTrades     = 100
	eventsPerBatch = 4096
	treeDegree     = 16
)

// Trade is a public trade.
type Trade struct {
	Time time.Time
	// Taker is the side of the order that came in.
	Taker           trading.Side
	Price, Quantity int64
}

// Mirror is the book as it was between two orders, at Cursor. It is for one goroutine at a time.
type Mirror struct {
	Cursor client.Cursor
	// Time is the cluster's at the last change, or at the query.
	Time time.Time
	// Trades are the latest since Join, oldest first.
	Trades []Trade

	sides        map[trading.Side]*btreemap.BTreeMap[int64, int64] // quantity by price, best first
	subscription *client.Subscription
	events       []client.Event
	// pending is the part of an order's changes that has arrived. A sweep can take several events.
	pending []trading.Change
}

func newMirror() *Mirror {
	return &Mirror{events: make([]client.Event, 0, eventsPerBatch), sides: map[trading.Side]*btreemap.BTreeMap[int64, int64]{
		trading.Buy:  btreemap.New[int64, int64](treeDegree, func(a, b int64) int { return cmp.Compare(b, a) }),
		trading.Sell: btreemap.New[int64, int64](treeDegree, cmp.Compare[int64]),
	}}
}

// Querier answers the exchange's queries, as cluster.Past does.
type Querier func(ctx context.Context, request []byte) (client.Answer, error)

// Still returns the book of a state that does not change. It cannot be updated, and need not be closed.
func Still(ctx context.Context, ask Querier, symbol trading.Symbol) (*Mirror, error) {
	m := newMirror()
	_, err := m.query(ctx, ask, symbol)
	return m, err
}

// Join returns a mirror of the whole book, which is at least as new as the call.
func Join(ctx context.Context, config client.Config, symbol trading.Symbol) (*Mirror, error) {
	reader, err := client.NewReader(config)
	if err != nil {
		return nil, err
	}
	m := newMirror()
	last, err := m.query(ctx, func(ctx context.Context, request []byte) (client.Answer, error) { return reader.Query(ctx, request) }, symbol)
	reader.Close()
	if err != nil {
		return nil, err
	}
	if m.subscription, err = client.Subscribe(ctx, config, wire.MarketStream(symbol), m.Cursor); err != nil {
		return nil, err
	}
	// A deep book comes in pages of different ages. Changes give whole quantities, so replaying them from
	// the first page's cursor to the last's makes every level right.
	for m.Cursor.Number < last.Number {
		if err := m.Update(ctx); err != nil {
			m.Close()
			return nil, err
		}
	}
	return m, nil
}

// query leaves m.Cursor at the first page's, and returns the last page's.
func (m *Mirror) query(ctx context.Context, ask Querier, symbol trading.Symbol) (client.Cursor, error) {
	request := wire.DepthRequest{Instrument: symbol}
	for page := 0; ; page++ {
		answer, err := ask(ctx, request.Encode())
		if err != nil {
			return client.Cursor{}, err
		}
		bids, asks, ok := wire.DecodeDepth(answer.Payload)
		cursor, named := answer.Cursors[wire.MarketStream(symbol)]
		if !ok || !named {
			return client.Cursor{}, errors.New("the answer is not a book; is this cluster running the exchange?")
		}
		if page == 0 {
			m.Cursor, m.Time = cursor, answer.Time
		}
		for _, level := range bids {
			m.set(trading.Buy, level)
			request.BeyondBid = level.Price
		}
		for _, level := range asks {
			m.set(trading.Sell, level)
			request.BeyondAsk = level.Price
		}
		if max(len(bids), len(asks)) < wire.PageLevels {
			return cursor, nil
		}
	}
}

// Update waits for events, and applies those of whole orders. It may be called again after ctx has ended.
func (m *Mirror) Update(ctx context.Context) error {
	events, err := m.subscription.ReceiveBatch(ctx, m.events)
	if err != nil {
		return err
	}
	for _, event := range events {
		var ok bool
		m.pending, ok = wire.DecodeChanges(m.pending, event.Payload)
		if !ok {
			return fmt.Errorf("event %s does not hold changes to a book", event.Cursor)
		}
		if !event.Last {
			continue
		}
		for _, c := range m.pending {
			m.set(c.Side, c.Level)
			if c.Traded > 0 {
				m.Trades = append(m.Trades, Trade{Time: event.Time, Taker: c.Side.Opposite(), Price: c.Price, Quantity: c.Traded})
			}
		}
		m.pending, m.Cursor, m.Time = m.pending[:0], event.Cursor, event.Time
	}
	m.Trades = slices.Delete(m.Trades, 0, max(0, len(m.Trades)-keptTrades))
	return nil
}

func (m *Mirror) set(side trading.Side, level trading.Level) {
	if level.Quantity == 0 {
		m.sides[side].Delete(level.Price)
	} else {
		m.sides[side].ReplaceOrInsert(level.Price, level.Quantity)
	}
}

// Levels returns up to n levels of a side, best first.
func (m *Mirror) Levels(side trading.Side, n int) (levels []trading.Level) {
	for price, quantity := range m.sides[side].Ascend(btreemap.Min[int64](), btreemap.Max[int64]()) {
		if len(levels) >= n {
			break
		}
		levels = append(levels, trading.Level{Price: price, Quantity: quantity})
	}
	return levels
}

// Close ends the subscription.
func (m *Mirror) Close() { m.subscription.Close() }
