package testbed

import (
	"bytes"
	"context"
	"io"
	"math/rand/v2"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// delayedPair returns the two ends of a connection through a delay line.
func delayedPair(t testing.TB, oneWay time.Duration) (near, far net.Conn) {
	target, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer target.Close()
	front, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	ctx, stop := context.WithCancel(context.Background())
	line := delayLine{target: target.Addr().String(), oneWay: oneWay, running: new(sync.WaitGroup)}
	line.running.Go(func() { line.serve(ctx, front) })
	t.Cleanup(func() {
		stop()
		line.running.Wait()
	})
	near, err = net.Dial("tcp", front.Addr().String())
	require.NoError(t, err)
	t.Cleanup(func() { _ = near.Close() })
	far, err = target.Accept()
	require.NoError(t, err)
	t.Cleanup(func() { _ = far.Close() })
	return near, far
}

func TestADelayLineHoldsBytesInBothDirections(t *testing.T) {
	t.Parallel()
	const oneWay = 20 * time.Millisecond
	near, far := delayedPair(t, oneWay)
	for _, ends := range [][2]net.Conn{{near, far}, {far, near}} {
		start := time.Now()
		_, err := ends[0].Write([]byte{1})
		require.NoError(t, err)
		_, err = io.ReadFull(ends[1], make([]byte, 1))
		require.NoError(t, err)
		require.GreaterOrEqual(t, time.Since(start), oneWay)
	}
}

func TestADelayLineDeliversMoreThanItHoldsAndThenTheClose(t *testing.T) {
	t.Parallel()
	near, far := delayedPair(t, 20*time.Millisecond)
	sent := make([]byte, (maxSlabs+8)*slabBytes)
	_, _ = rand.NewChaCha8([32]byte{}).Read(sent)
	go func() {
		_, _ = near.Write(sent)
		_ = near.Close()
	}()
	received, err := io.ReadAll(far)
	require.NoError(t, err)
	require.True(t, bytes.Equal(sent, received))
}

// BenchmarkDelayLine gives the line's own ceiling at a round trip of 30 ms.
func BenchmarkDelayLine(b *testing.B) {
	near, far := delayedPair(b, 15*time.Millisecond)
	const size = 256 << 10
	b.SetBytes(size)
	go func() {
		block := make([]byte, size)
		for range b.N {
			_, _ = near.Write(block)
		}
	}()
	block := make([]byte, size)
	for range b.N {
		_, err := io.ReadFull(far, block)
		require.NoError(b, err)
	}
}
