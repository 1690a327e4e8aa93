package main

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/bench/harness"
	"github.com/lockstep-rsm/lockstep/examples/exchange/book"
	"github.com/lockstep-rsm/lockstep/examples/exchange/wire"
)

// trade answers message n from a book, as the engine would but in one reply.
func trade(b *book.Book, g harness.Generator, n uint64) (reply []byte) {
	order, _ := wire.DecodeOrder(g.Message(n))
	b.Apply(order, func(r book.Report) { reply = wire.AppendReport(reply, r) })
	return reply
}

func TestALoneTradersRepliesAreKnownWhateverTheBookHeld(t *testing.T) {
	workload, b := exchange(), book.Empty()
	earlier := workload.Generator(1, 2)
	for n := range uint64(10_000) {
		trade(b, earlier, n+1)
	}
	require.Positive(t, b.Len())

	g := workload.Generator(0, 1)
	for n := uint64(1); n < flowOrders+10_000; n++ {
		if last, err := g.Check(n, trade(b, g, n)); err != nil || !last {
			t.Fatalf("message %d: last %v, error %v", n, last, err)
		}
	}
}

func TestWrongReportsAreCaught(t *testing.T) {
	workload := exchange()
	// In a report, byte 3 starts the id, and byte 19 the quantity.
	for sessions, spoiled := range map[int]int{1: 19, 2: 3} {
		g := workload.Generator(0, sessions)
		reply := trade(book.Empty(), g, sweeps+1)
		_, err := g.Check(sweeps+1, reply)
		require.NoError(t, err)
		wrong := slices.Clone(reply)
		wrong[spoiled]++
		for _, bad := range [][]byte{wrong, reply[1:], nil} {
			_, err = g.Check(sweeps+1, bad)
			require.Error(t, err)
		}
	}
}

func TestASweepEndsWithItsCancel(t *testing.T) {
	g, b := exchange().Generator(0, 1), book.Empty()
	b.Apply(book.Order{Action: book.New, ID: 1, Side: book.Sell, Price: 5, Quantity: 5, TimeInForce: book.Day}, func(book.Report) {})
	reply := trade(b, g, 1)
	cut := len(reply) - wire.ReportSize
	for i, part := range [][]byte{reply[:cut], reply[cut:]} {
		last, err := g.Check(1, part)
		require.NoError(t, err)
		require.Equal(t, i == 1, last)
	}
}
