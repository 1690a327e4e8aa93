package reportfile_test

import (
	"encoding/csv"
	"io"
	"math"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/examples/exchange/reportfile"
	"github.com/lockstep-rsm/lockstep/examples/exchange/trading"
)

func TestUnusedCellsAreEmpty(t *testing.T) {
	var out strings.Builder
	w := reportfile.NewWriter(&out, nil)
	w.WriteHeader()
	w.Write(1, trading.Report{Event: trading.Accepted, ID: math.MaxUint64, Side: trading.Buy, Price: 105, Quantity: 9})
	w.Write(1, trading.Report{Event: trading.Trade, ID: 7, Side: trading.Buy, Price: 104, Quantity: 4, Maker: 0, OwnMaker: true})
	w.Write(2, trading.Report{Event: trading.Reduced, ID: 7, Side: trading.Sell, Price: 105})
	w.Write(3, trading.Report{Event: trading.Rejected, ID: 8, Reason: trading.NotResting})
	require.NoError(t, w.Flush())
	require.Equal(t, `row,event,order_id,side,price,quantity,maker_id,reason
1,accepted,18446744073709551615,buy,105,9,,
1,trade,7,buy,104,4,0,
2,reduced,7,sell,105,0,,
3,rejected,8,,,,,order is not resting
`, out.String())
}

func TestOrdersThatNameAccountsGetAColumnOfThem(t *testing.T) {
	var out strings.Builder
	w := reportfile.NewWriter(&out, []trading.Order{{}, {Account: "alice"}})
	w.WriteHeader()
	w.Write(1, trading.Report{Event: trading.Done, Quantity: 50, Account: "alice"})
	w.Write(2, trading.Report{Event: trading.Trade, ID: 7, Side: trading.Buy, Price: 104, Quantity: 4})
	w.Write(0, trading.Report{Event: trading.Cancelled, ID: 3, Side: trading.Sell, Price: 105, Quantity: 1, Reason: trading.Expired, Account: "alice"})
	require.NoError(t, w.Flush())
	require.Equal(t, `row,event,order_id,side,price,quantity,maker_id,reason,account
1,done,0,,,50,,,alice
2,trade,7,buy,104,4,,,
,cancelled,3,sell,105,1,,expired,alice
`, out.String())
}

func TestNoReasonNeedsQuoting(t *testing.T) {
	var out strings.Builder
	w := reportfile.NewWriter(&out, nil)
	w.WriteHeader()
	for reason := range 256 {
		w.Write(1, trading.Report{Event: trading.Rejected, Reason: trading.Reason(reason)})
	}
	require.NoError(t, w.Flush())
	records, err := csv.NewReader(strings.NewReader(out.String())).ReadAll()
	require.NoError(t, err)
	require.Len(t, records, 257)
}

func TestFlushReturnsAWriteError(t *testing.T) {
	r, pipe := io.Pipe()
	require.NoError(t, r.Close())
	w := reportfile.NewWriter(pipe, nil)
	w.WriteHeader()
	require.ErrorIs(t, w.Flush(), io.ErrClosedPipe)
}

func BenchmarkWrite(b *testing.B) {
	w := reportfile.NewWriter(io.Discard, nil)
	b.ReportAllocs()
	for b.Loop() {
		w.Write(1_000_000, trading.Report{Event: trading.Trade, ID: 123_456, Side: trading.Buy, Price: 10_400, Quantity: 40, Maker: 99_999})
	}
}
