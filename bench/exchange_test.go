package main

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/bench/harness"
	"github.com/lockstep-rsm/lockstep/examples/exchange/trading"
	"github.com/lockstep-rsm/lockstep/examples/exchange/venue"
	"github.com/lockstep-rsm/lockstep/examples/exchange/wire"
)

// localVenue answers messages as the engine would, but in one reply each.
type localVenue struct {
	*venue.Venue
	reply []byte
}

func newLocalVenue() *localVenue {
	l := new(localVenue)
	l.Venue = venue.New(venue.Reports(func(_ venue.Session, r trading.Report) { l.reply = wire.AppendReport(l.reply, r) }))
	return l
}

func (l *localVenue) answer(s venue.Session, g harness.Generator, n uint64) []byte {
	order, _ := wire.DecodeOrder(g.Message(n))
	l.reply = nil
	l.Apply(venue.Sender{Session: s}, order)
	return l.reply
}

func TestALoneTradersRepliesAreKnownWhateverTheBookHeld(t *testing.T) {
	workload, v := exchange(), newLocalVenue()
	earlier := workload.Generator(1, 2)
	for n := range uint64(10_000) {
		v.answer(1, earlier, n+1)
	}
	v.Close(1)
	bids, _ := v.Depth(trading.Demo, trading.Buy, 0, 1)
	require.NotEmpty(t, bids)

	g := workload.Generator(0, 1)
	for n := uint64(1); n < flowOrders+10_000; n++ {
		if last, err := g.Check(n, v.answer(2, g, n)); err != nil || !last {
			t.Fatalf("message %d: last %v, error %v", n, last, err)
		}
	}
}

func TestWrongReportsAreCaught(t *testing.T) {
	workload := exchange()
	// In a reply, byte 5 starts the id, and byte 21 the quantity.
	for sessions, spoiled := range map[int]int{1: 21, 2: 5} {
		g := workload.Generator(0, sessions)
		reply := newLocalVenue().answer(1, g, sweeps+1)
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

func TestOnlyTheLastReplyToAnOrderEndsIt(t *testing.T) {
	g := exchange().Generator(0, 2)
	reply := newLocalVenue().answer(1, g, 1)
	wire.Continue(reply)
	filled := wire.AppendReport(nil, trading.Report{Event: trading.Filled, ID: 5})
	for n, reply := range [][]byte{filled, reply} {
		last, err := g.Check(uint64(n), reply)
		require.NoError(t, err)
		require.False(t, last)
	}
	_, err := exchange().Generator(1, 2).Check(0, filled)
	require.Error(t, err, "it is another session's order")
}
