package feed_test

import (
	"context"
	"io"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/cluster/clustertest"
	"github.com/lockstep-rsm/lockstep/examples/exchange/book"
	"github.com/lockstep-rsm/lockstep/examples/exchange/engine"
	"github.com/lockstep-rsm/lockstep/examples/exchange/feed"
	"github.com/lockstep-rsm/lockstep/examples/exchange/orderflow"
	"github.com/lockstep-rsm/lockstep/examples/exchange/reportfile"
)

type recordingSink []book.Report

func (r *recordingSink) Write(_ int, report book.Report) { *r = append(*r, report) }
func (r *recordingSink) Flush() error                    { return nil }

func TestTheBookOutlivesSessionsGarbageAndARestartFromItsSnapshot(t *testing.T) {
	orders := orderflow.Generate(7, 10_000)
	var want, got recordingSink
	local := book.Empty()
	for _, o := range orders {
		local.Apply(o, func(r book.Report) { want.Write(0, r) })
	}

	c := clustertest.Start(t, engine.New, clustertest.Options{Nodes: 1})
	send := func(orders []book.Order) {
		_, err := feed.Run(t.Context(), c.Dial(), &got, func(ctx context.Context, s *feed.Sender) error { return s.Send(ctx, orders) })
		require.NoError(t, err)
	}
	send(orders[:5000])

	replies, err := c.Dial().Call(t.Context(), []byte("not an order"))
	require.NoError(t, err)
	require.Len(t, replies, 1)
	require.Equal(t, []byte{byte(book.Rejected), 0, byte(book.Malformed)}, replies[0][:3])

	_, err = client.Snapshot(t.Context(), c.ClientConfig())
	require.NoError(t, err)
	c.Stop(1)
	c.Restart(1)

	send(orders[5000:])
	require.Equal(t, want, got)
}

// BenchmarkOrderToReport counts the allocations of the whole process: the feed, the session and the node.
func BenchmarkOrderToReport(b *testing.B) {
	session := clustertest.Start(b, engine.New, clustertest.Options{Nodes: 1}).Dial()
	orders := orderflow.Generate(1, b.N)
	b.ReportAllocs()
	b.ResetTimer()
	_, err := feed.Run(b.Context(), session, reportfile.NewWriter(io.Discard), func(ctx context.Context, s *feed.Sender) error {
		return s.Send(ctx, orders)
	})
	require.NoError(b, err)
}
