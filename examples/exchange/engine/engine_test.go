package engine

import (
	"bytes"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/examples/exchange/book"
	"github.com/lockstep-rsm/lockstep/examples/exchange/wire"
	"github.com/lockstep-rsm/lockstep/service"
)

type inbox [][]byte

func (in *inbox) Offer(reply []byte) bool {
	*in = append(*in, slices.Clone(reply))
	return true
}

type closingSession struct{}

func (closingSession) Offer([]byte) bool { return false }

func order(id book.OrderID, side book.Side, price, quantity int64) []byte {
	return wire.AppendOrder(nil, book.Order{Action: book.New, ID: id, Side: side, Price: price, Quantity: quantity, TimeInForce: book.Day})
}

func engineAfter(messages ...[]byte) *engine {
	e := New().(*engine)
	for _, msg := range messages {
		e.handle(closingSession{}, msg)
	}
	return e
}

func answer(t *testing.T, e *engine, msg []byte) (reports []book.Report) {
	var in inbox
	e.handle(&in, msg)
	for _, reply := range in {
		require.LessOrEqual(t, len(reply), 1<<20)
		var ok bool
		reports, ok = wire.AppendDecodedReports(reports, reply)
		require.True(t, ok)
	}
	return reports
}

func snapshotOf(t *testing.T, e *engine) []byte {
	var out bytes.Buffer
	require.NoError(t, e.OnTakeSnapshot(&out))
	return out.Bytes()
}

func TestALongSweepIsSplitOverReplies(t *testing.T) {
	for _, fills := range []int{wire.MaxReportsPerReply - 1, wire.MaxReportsPerReply, 40_000} {
		e := engineAfter()
		for id := range fills {
			e.handle(closingSession{}, order(book.OrderID(id+1), book.Sell, 100, 1))
		}
		reports := answer(t, e, order(0, book.Buy, 100, int64(fills)))
		require.Len(t, reports, 1+fills)
		require.Equal(t, book.OrderID(fills), reports[fills].Maker)
	}
}

func TestAMessageOfTheWrongLengthIsRejected(t *testing.T) {
	require.Equal(t, []book.Report{{Event: book.Rejected, Reason: book.Malformed}}, answer(t, engineAfter(), []byte("buy")))
}

func TestStartsFromASnapshotUnlessItIsDamaged(t *testing.T) {
	snapshot := snapshotOf(t, engineAfter(order(1, book.Sell, 100, 5)))

	e := engineAfter()
	require.NoError(t, e.OnStart(nil, &service.Snapshot{Reader: bytes.NewReader(snapshot)}))
	require.Equal(t, book.OrderID(1), answer(t, e, order(2, book.Buy, 100, 5))[1].Maker)

	require.ErrorIs(t, New().OnStart(nil, &service.Snapshot{Reader: strings.NewReader("no")}), book.ErrDamaged)
}

func FuzzAnyMessageIsAnsweredAndLeavesASoundBook(f *testing.F) {
	for _, seed := range [][]byte{
		nil,
		order(3, book.Buy, 101, 2),
		order(3, book.Buy, 101, 2)[1:],
		append(order(3, book.Buy, 101, 2), 0),
		bytes.Repeat([]byte{0}, wire.OrderSize),
		bytes.Repeat([]byte{0xff}, wire.OrderSize),
		order(1, book.Buy, 99, 1),
		order(3, 7, 100, 1),
		order(3, book.Buy, 100, 0),
		order(3, book.Sell, math.MinInt64, -1),
		order(3, book.Buy, math.MaxInt64, math.MaxInt64),
		order(3, book.Buy, book.MaxPrice, book.MaxQuantity),
		wire.AppendOrder(nil, book.Order{Action: book.Cancel, ID: 2}),
		wire.AppendOrder(nil, book.Order{Action: book.Modify, ID: 1, Side: book.Sell, Price: 1, Quantity: 9}),
		wire.AppendOrder(nil, book.Order{Action: book.Modify, ID: 1, Side: book.Buy, Price: 99}),
		wire.AppendOrder(nil, book.Order{Action: book.Reduce, ID: 1, Quantity: math.MinInt64}),
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, msg []byte) {
		e := engineAfter(order(1, book.Buy, 99, 5), order(2, book.Sell, 101, 5))
		before := snapshotOf(t, e)

		reports := answer(t, e, msg)
		require.NotEmpty(t, reports)
		after := snapshotOf(t, e)
		if reports[0].Event == book.Rejected {
			require.Len(t, reports, 1)
			require.NotEqual(t, book.NoReason, reports[0].Reason)
			require.Equal(t, before, after)
		}
		// Restore refuses a book that is crossed or holds an absurd order.
		_, err := book.Restore(bytes.NewReader(after))
		require.NoError(t, err)
	})
}

func restAndTrade() func() {
	e, sell, buy := engineAfter(), order(1, book.Sell, 100, 5), order(2, book.Buy, 100, 5)
	return func() {
		e.handle(closingSession{}, sell)
		e.handle(closingSession{}, buy)
	}
}

func TestAMessageDoesNotAllocate(t *testing.T) {
	require.Zero(t, testing.AllocsPerRun(1000, restAndTrade()))
}

func BenchmarkRestAndTrade(b *testing.B) {
	step := restAndTrade()
	b.ReportAllocs()
	for b.Loop() {
		step()
	}
}
