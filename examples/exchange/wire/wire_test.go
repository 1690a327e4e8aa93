package wire_test

import (
	"encoding/hex"
	"math"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/examples/exchange/trading"
	"github.com/lockstep-rsm/lockstep/examples/exchange/venue"
	"github.com/lockstep-rsm/lockstep/examples/exchange/wire"
)

// Logs and streams outlive programs, so these tests pin the bytes and not only the round trip.

const demoHex = "44454d4f00000000"

// word is the hex of a small 64-bit integer.
func word(low string) string { return low + strings.Repeat("0", 16-len(low)) }

func TestOrderEncoding(t *testing.T) {
	order := trading.Order{
		Action: trading.Modify, Side: trading.Sell, TimeInForce: trading.GTT, Type: trading.Market, SelfTrade: trading.CancelMaker,
		CancelOnDisconnect: true, ID: 0x0102, Price: 5, Quantity: -2, Expiry: 7, Instrument: trading.Demo, Account: "al",
	}
	msg := wire.AppendOrder(nil, order)
	require.Equal(t, "030204010201"+word("0201")+word("05")+"feffffffffffffff"+word("07")+demoHex+"616c", hex.EncodeToString(msg))

	decoded, ok := wire.DecodeOrder(msg)
	require.True(t, ok)
	require.Equal(t, order, decoded)
	require.Zero(t, testing.AllocsPerRun(100, func() { wire.DecodeOrder(msg) }))

	for _, wrong := range [][]byte{nil, msg[:wire.OrderSize-1], append(msg, make([]byte, trading.MaxAccountName)...)} {
		_, ok := wire.DecodeOrder(wrong)
		require.False(t, ok, "%d bytes", len(wrong))
	}
}

func TestReportEncoding(t *testing.T) {
	trade := trading.Report{Event: trading.Trade, Side: trading.Buy, ID: 1, Price: 2, Quantity: 3, Maker: 4, OwnMaker: true, Account: "al"}
	rejection := trading.Report{Event: trading.Rejected, ID: 9, Reason: trading.BookFull}
	reply := wire.AppendReport(nil, trade)
	require.Equal(t, "00"+"03010001"+word("01")+word("02")+word("03")+word("04")+"02616c", hex.EncodeToString(reply))
	for length := range reply {
		_, ok := wire.DecodeReports(nil, reply[:length])
		require.False(t, ok, "%d bytes", length)
	}

	reply = wire.AppendReport(reply, rejection)
	require.False(t, wire.Continued(reply))
	wire.Continue(reply)
	require.True(t, wire.Continued(reply))
	decoded, ok := wire.DecodeReports(nil, reply)
	require.True(t, ok)
	require.Equal(t, []trading.Report{trade, rejection}, decoded)
}

func TestChangeEncoding(t *testing.T) {
	changes := []trading.Change{
		{Side: trading.Buy, Level: trading.Level{Price: 300, Quantity: 5}},
		{Side: trading.Sell, Level: trading.Level{Price: 1}, Traded: 9},
	}
	event := wire.AppendChange(wire.AppendChange(nil, changes[0]), changes[1])
	require.Equal(t, "01ac0205"+"06010009", hex.EncodeToString(event))
	decoded, ok := wire.DecodeChanges(nil, event)
	require.True(t, ok)
	require.Equal(t, changes, decoded)

	for _, wrong := range [][]byte{event[:2], event[:7], {3, 1, 1}, []byte("\x01\x01\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01")} {
		_, ok := wire.DecodeChanges(nil, wrong)
		require.False(t, ok, "%x", wrong)
	}
}

func TestFillEncoding(t *testing.T) {
	fill := trading.Fill{Trade: 1, ID: 2, Price: 3, Quantity: 4, Left: 5, Side: trading.Sell, Maker: true, Instrument: trading.Demo, Account: "al"}
	event := wire.AppendFill(nil, fill)
	require.Equal(t, "06"+"0102030405"+demoHex+"616c", hex.EncodeToString(event))
	decoded, ok := wire.DecodeFill(event)
	require.True(t, ok)
	require.Equal(t, fill, decoded)
}

func TestQueryEncoding(t *testing.T) {
	request := wire.DepthRequest{Instrument: trading.Demo, BeyondBid: 1, BeyondAsk: 2}
	require.Equal(t, "01"+demoHex+word("01")+word("02"), hex.EncodeToString(request.Encode()))
	require.Equal(t, request, wire.DecodeRequest(request.Encode()))
	require.Equal(t, wire.BalancesRequest{Account: "al"}, wire.DecodeRequest([]byte("\x02al")))

	levels := []trading.Level{{Price: 3, Quantity: 4}}
	answer := wire.EncodeDepth(nil, levels)
	require.Equal(t, "0000"+"0100"+word("03")+word("04"), hex.EncodeToString(answer))
	bids, asks, ok := wire.DecodeDepth(answer)
	require.True(t, ok)
	require.Empty(t, bids)
	require.Equal(t, levels, asks)

	balances := []trading.Balance{{Asset: trading.Demo, Total: 2, Held: 1}}
	answer = wire.EncodeBalances(balances)
	require.Equal(t, "0100"+demoHex+word("02")+word("01"), hex.EncodeToString(answer))
	decoded, ok := wire.DecodeBalances(answer)
	require.True(t, ok)
	require.Equal(t, balances, decoded)
}

func TestTheLargestOfEachFits(t *testing.T) {
	page := make([]trading.Level, wire.PageLevels)
	require.Less(t, len(wire.EncodeDepth(page, page)), wire.MaxBytes)
	require.Less(t, len(wire.EncodeBalances(make([]trading.Balance, 1+venue.MaxInstruments))), wire.MaxBytes)
	report := trading.Report{Account: strings.Repeat("a", math.MaxUint8)}
	require.Less(t, len(wire.AppendReport(make([]byte, wire.PartBytes), report)), wire.MaxBytes)
}

func FuzzWhatDecodesEncodesTheSame(f *testing.F) {
	f.Add(wire.AppendOrder(nil, trading.Order{Account: "al"}))
	f.Add(wire.EncodeDepth([]trading.Level{{Price: 1}}, nil))
	f.Add([]byte{0xff, 0xff, 1})
	f.Fuzz(func(t *testing.T, b []byte) {
		if order, ok := wire.DecodeOrder(b); ok {
			require.Equal(t, b, wire.AppendOrder(nil, order))
		}
		if bids, asks, ok := wire.DecodeDepth(b); ok {
			require.Equal(t, b, wire.EncodeDepth(bids, asks))
		}
		wire.DecodeReports(nil, b)
		wire.DecodeChanges(nil, b)
		wire.DecodeFill(b)
		wire.DecodeRequest(b)
		wire.DecodeBalances(b)
	})
}
