package reportfile_test

import (
	"encoding/csv"
	"io"
	"math"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/examples/exchange/book"
	"github.com/lockstep-rsm/lockstep/examples/exchange/reportfile"
)

func TestUnusedCellsAreEmpty(t *testing.T) {
	var out strings.Builder
	w := reportfile.NewWriter(&out)
	w.Write(1, book.Report{Event: book.Accepted, ID: math.MaxUint64, Side: book.Buy, Price: 105, Quantity: 9})
	w.Write(1, book.Report{Event: book.Trade, ID: 7, Side: book.Buy, Price: 104, Quantity: 4, Maker: 0})
	w.Write(2, book.Report{Event: book.Reduced, ID: 7, Side: book.Sell, Price: 105})
	w.Write(3, book.Report{Event: book.Rejected, ID: 8, Reason: book.NotResting})
	require.NoError(t, w.Flush())
	require.Equal(t, `row,event,order_id,side,price,quantity,maker_id,reason
1,accepted,18446744073709551615,buy,105,9,,
1,trade,7,buy,104,4,0,
2,reduced,7,sell,105,0,,
3,rejected,8,,,,,order is not resting
`, out.String())
}

func TestNoReasonNeedsQuoting(t *testing.T) {
	var out strings.Builder
	w := reportfile.NewWriter(&out)
	for reason := range 256 {
		w.Write(1, book.Report{Event: book.Rejected, Reason: book.Reason(reason)})
	}
	require.NoError(t, w.Flush())
	records, err := csv.NewReader(strings.NewReader(out.String())).ReadAll()
	require.NoError(t, err)
	require.Len(t, records, 257)
}

func TestFlushReturnsAWriteError(t *testing.T) {
	r, pipe := io.Pipe()
	require.NoError(t, r.Close())
	require.ErrorIs(t, reportfile.NewWriter(pipe).Flush(), io.ErrClosedPipe)
}

func BenchmarkWrite(b *testing.B) {
	w := reportfile.NewWriter(io.Discard)
	b.ReportAllocs()
	for b.Loop() {
		w.Write(1_000_000, book.Report{Event: book.Trade, ID: 123_456, Side: book.Buy, Price: 10_400, Quantity: 40, Maker: 99_999})
	}
}
