package wire_test

import (
	"encoding/hex"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/examples/exchange/book"
	"github.com/lockstep-rsm/lockstep/examples/exchange/wire"
)

// Logs outlive programs, so these tests pin the bytes and not only the round trip.

func TestOrderEncoding(t *testing.T) {
	order := book.Order{Action: book.Modify, Side: book.Sell, TimeInForce: book.Day, ID: 0x0102, Price: 5, Quantity: -2}
	msg := wire.AppendOrder(nil, order)
	require.Equal(t, "030201"+"0201000000000000"+"0500000000000000"+"feffffffffffffff", hex.EncodeToString(msg))

	decoded, ok := wire.DecodeOrder(msg)
	require.True(t, ok)
	require.Equal(t, order, decoded)

	for _, wrong := range [][]byte{nil, msg[1:], append(msg, 0)} {
		_, ok := wire.DecodeOrder(wrong)
		require.False(t, ok, "%d bytes", len(wrong))
	}
}

func TestReportEncoding(t *testing.T) {
	trade := book.Report{Event: book.Trade, Side: book.Buy, ID: 1, Price: 2, Quantity: 3, Maker: 4}
	rejection := book.Report{Event: book.Rejected, ID: 9, Reason: book.BookFull}
	reply := wire.AppendReport(nil, trade)
	require.Equal(t, "030100"+"0100000000000000"+"0200000000000000"+"0300000000000000"+"0400000000000000", hex.EncodeToString(reply))

	reply = wire.AppendReport(reply, rejection)
	decoded, ok := wire.AppendDecodedReports(nil, reply)
	require.True(t, ok)
	require.Equal(t, []book.Report{trade, rejection}, decoded)

	for _, wrong := range [][]byte{nil, reply[1:]} {
		_, ok := wire.AppendDecodedReports(nil, wrong)
		require.False(t, ok, "%d bytes", len(wrong))
	}
}
