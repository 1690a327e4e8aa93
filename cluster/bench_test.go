package cluster

import (
	"log/slog"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster/client"
)

// One op is a 64-byte message and its reply, through a client and three nodes with real sockets and
// fsync. What is allocated is dragonboat's share of each batch, which mallocs/msg shows unrounded.
func BenchmarkEcho(b *testing.B) {
	var node *Node
	for _, config := range initConfigs(b) {
		config.Logger = slog.New(slog.DiscardHandler)
		node = startEcho(b, config)
	}
	ctx := b.Context()
	session, err := client.Dial(ctx, node.ClientConfig())
	require.NoError(b, err)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	b.ReportAllocs()
	b.ResetTimer()

	go func() {
		msg := make([]byte, 64)
		for range b.N {
			if _, err := session.Send(ctx, msg); err != nil {
				return // Receive reports it
			}
		}
	}()
	replies := make([]client.Reply, 0, 1024)
	for received := 0; received < b.N; received += len(replies) {
		replies, err = session.ReceiveBatch(ctx, replies)
		require.NoError(b, err)
	}

	b.StopTimer()
	runtime.ReadMemStats(&after)
	b.ReportMetric(float64(after.Mallocs-before.Mallocs)/float64(b.N), "mallocs/msg")
	require.NoError(b, session.Close(ctx))
}
