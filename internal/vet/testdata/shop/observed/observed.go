// Package observed logs and counts: soundly in OnStart, OnSessionMessage and OnQuery, and wrongly in OnTimerEvent.
package observed

import (
	"context"
	"fmt"
	"io"
	"log/slog"

	"github.com/lockstep-rsm/lockstep/service"
)

type shop struct {
	service.Base
	cluster service.Cluster
	log     *slog.Logger
	orders  service.Counter
	stocked service.Gauge
	sizes   service.Histogram
	stock   map[string]int
	last    order
	ids     sequence
	n       int
}

type order struct{ price, size int }

func (o order) LogValue() slog.Value {
	o.price *= 100
	return slog.GroupValue(slog.Int("cents", o.price), slog.Int("size", o.size))
}

func (o *order) String() string { return fmt.Sprint(o.price, o.size) }

func (s *shop) OnStart(c service.Cluster, _ *service.Snapshot) error {
	s.cluster, s.log = c, c.Logger().With("shop", 1)
	s.orders = c.Counter("orders_total", "Orders", "kind")
	s.stocked = c.Gauge("stock", "Items in stock", "item")
	s.sizes = c.Histogram("order_size", "Sizes of orders", []float64{1, 10})
	for item, n := range s.stock {
		s.stocked.With(item).Set(float64(n))
		c.Logger().Debug("loaded", "item", item)
	}
	return nil
}

func (s *shop) OnTakeSnapshot(io.Writer) error { return nil }

func (s *shop) OnSessionMessage(_ *service.ClientSession, msg []byte) {
	s.log.Info("an order", "text", msg, "last", s.last, "as text", &s.last)
	s.orders.With(string(msg)).Inc()
	s.sizes.Observe(float64(len(msg)))
	if s.log.Enabled(context.Background(), slog.LevelDebug) {
		s.log.Debug("in full", "text", fmt.Sprintf("%x", msg), "items", len(s.stock), "last", s.last.String())
	}
}

func (s *shop) OnQuery(service.Query) (service.Answer, error) {
	s.orders.With("query").Add(1)
	s.cluster.Logger().Info("a query")
	return service.Answer{}, nil
}

type sequence struct{ last int }

func (q *sequence) next() int { q.last++; return q.last }

func (q *sequence) LogValue() slog.Value { return slog.IntValue(q.next()) }

type dice struct{ cluster service.Cluster }

func (d dice) String() string { return fmt.Sprint(d.cluster.Rand().IntN(6)) }

func (s *shop) OnTimerEvent(service.Timer) {
	ctx := context.Background()
	if s.log.Enabled(ctx, slog.LevelInfo) { // want logger
		s.n++
	}
	if s.log.Enabled(ctx, slog.LevelInfo) { // want logger
		s.log.Info("numbered", "id", s.ids.next())
	}
	n := 1
	if s.log.Enabled(ctx, slog.LevelInfo) { // want logger
		n = 2
	}
	s.n += n
	enabled := s.log.Enabled                                                          // want logger
	if enabled(ctx, slog.LevelInfo) || s.log.Handler().Enabled(ctx, slog.LevelWarn) { // want logger
		return
	}
	s.log.Info("numbered", "id", &s.ids)                                          // want logger
	s.log.LogAttrs(ctx, slog.LevelInfo, "a throw", slog.Any("", dice{s.cluster})) // want logger
	if !s.log.Enabled(ctx, slog.LevelInfo) {                                      // want logger
		return
	}
	s.n++
}
