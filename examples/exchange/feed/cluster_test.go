package feed_test

import (
	"context"
	"io"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/cluster/clustertest"
	"github.com/lockstep-rsm/lockstep/examples/exchange/engine"
	"github.com/lockstep-rsm/lockstep/examples/exchange/feed"
	"github.com/lockstep-rsm/lockstep/examples/exchange/orderflow"
	"github.com/lockstep-rsm/lockstep/examples/exchange/reportfile"
	"github.com/lockstep-rsm/lockstep/examples/exchange/trading"
	"github.com/lockstep-rsm/lockstep/examples/exchange/venue"
)

type recordingSink []trading.Report

func (r *recordingSink) Write(_ int, report trading.Report) { *r = append(*r, report) }
func (r *recordingSink) Flush(feed.Progress) error          { return nil }

func TestTheBookOutlivesSessionsGarbageAndARestartFromItsSnapshot(t *testing.T) {
	orders := orderflow.Generate(7, 10_000)
	var want, got recordingSink
	local := venue.New(venue.Reports(func(_ venue.Session, r trading.Report) { want.Write(0, r) }))
	for _, o := range orders {
		local.Apply(venue.Sender{Session: 1}, o)
	}

	c := clustertest.Start(t, engine.New, clustertest.Options{Nodes: 1})
	send := func(orders []trading.Order) {
		_, err := feed.Run(t.Context(), c.Dial(), &got, func(ctx context.Context, s *feed.Sender) error { return s.Send(ctx, orders) })
		require.NoError(t, err)
	}
	send(orders[:5000])

	replies, err := c.Dial().Call(t.Context(), []byte("not an order"))
	require.NoError(t, err)
	require.Len(t, replies, 1)
	require.Equal(t, []byte{byte(trading.Rejected), 0, byte(trading.Malformed)}, replies[0][1:4])

	_, err = client.Snapshot(t.Context(), c.ClientConfig())
	require.NoError(t, err)
	c.Stop(1)
	c.Restart(1)

	send(orders[5000:])
	require.Equal(t, want, got)
}

func TestAFeedWaitsForTheLastSliceOfACancelAll(t *testing.T) {
	const resting = 20_000
	orders := make([]trading.Order, resting, resting+1)
	for i := range orders {
		orders[i] = trading.Order{Action: trading.New, ID: trading.OrderID(i), Side: trading.Buy, Price: 1, Quantity: 1, TimeInForce: trading.Day}
	}
	orders = append(orders, trading.Order{Action: trading.CancelAll})

	var got recordingSink
	session := clustertest.Start(t, engine.New, clustertest.Options{Nodes: 1}).Dial()
	_, err := feed.Run(t.Context(), session, &got, func(ctx context.Context, s *feed.Sender) error { return s.Send(ctx, orders) })
	require.NoError(t, err)
	require.Len(t, got, 2*resting+2)
	require.Equal(t, trading.CancelledAll, got[len(got)-1].Event)
}

type fileSink struct{ *reportfile.Writer }

func (s fileSink) Flush(feed.Progress) error { return s.Writer.Flush() }

// BenchmarkOrderToReport counts the allocations of the whole process: the feed, the session and the node.
func BenchmarkOrderToReport(b *testing.B) {
	session := clustertest.Start(b, engine.New, clustertest.Options{Nodes: 1}).Dial()
	orders := orderflow.Generate(1, b.N)
	b.ReportAllocs()
	b.ResetTimer()
	_, err := feed.Run(b.Context(), session, fileSink{reportfile.NewWriter(io.Discard, nil)}, func(ctx context.Context, s *feed.Sender) error {
		return s.Send(ctx, orders)
	})
	require.NoError(b, err)
}
