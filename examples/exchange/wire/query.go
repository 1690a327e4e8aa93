package wire

import (
	"encoding/binary"
	"fmt"

	"github.com/lockstep-rsm/lockstep/examples/exchange/trading"
)

// PageLevels is the most levels of one side in an answer. It bounds the time that a query takes from trading.
const PageLevels = 1000

// A request starts with its kind.
const (
	depthKind    = 1
	balancesKind = 2
)

// DepthRequest asks for the levels of each side beyond a price, or from the best where that is 0.
type DepthRequest struct {
	Instrument           trading.Symbol
	BeyondBid, BeyondAsk int64
}

// BalancesRequest asks for an account's balances. The empty name is the asker's own.
type BalancesRequest struct{ Account string }

// Encode returns the request's bytes.
func (r DepthRequest) Encode() []byte { return mustAppend([]byte{depthKind}, r) }

// Encode returns the request's bytes.
func (r BalancesRequest) Encode() []byte { return append([]byte{balancesKind}, r.Account...) }

// DecodeRequest returns a DepthRequest, a BalancesRequest or nil.
func DecodeRequest(b []byte) any {
	var depth DepthRequest
	switch {
	case len(b) == 1+binary.Size(depth) && b[0] == depthKind:
		_, _ = binary.Decode(b[1:], le, &depth) // It fails only on the size.
		return depth
	case len(b) > 0 && len(b) <= 1+trading.MaxAccountName && b[0] == balancesKind:
		return BalancesRequest{Account: string(b[1:])}
	}
	return nil
}

// EncodeDepth returns the answer to a DepthRequest.
func EncodeDepth(bids, asks []trading.Level) []byte { return appendList(appendList(nil, bids), asks) }

// DecodeDepth is the reverse of EncodeDepth.
func DecodeDepth(b []byte) (bids, asks []trading.Level, ok bool) {
	bids, b, ok = cutList[trading.Level](b)
	if ok {
		asks, b, ok = cutList[trading.Level](b)
	}
	return bids, asks, ok && len(b) == 0
}

// EncodeBalances returns the answer to a BalancesRequest.
func EncodeBalances(balances []trading.Balance) []byte { return appendList(nil, balances) }

// DecodeBalances is the reverse of EncodeBalances. The symbols that it returns are fit to be shown.
func DecodeBalances(b []byte) (balances []trading.Balance, ok bool) {
	balances, b, ok = cutList[trading.Balance](b)
	for _, balance := range balances {
		ok = ok && balance.Asset.Valid()
	}
	return balances, ok && len(b) == 0
}

func appendList[T any](dst []byte, items []T) []byte {
	return mustAppend(le.AppendUint16(dst, uint16(len(items))), items)
}

func cutList[T any](b []byte) (items []T, rest []byte, ok bool) {
	if len(b) < 2 {
		return nil, nil, false
	}
	items = make([]T, le.Uint16(b))
	size, err := binary.Decode(b[2:], le, items)
	return items, b[2+size:], err == nil
}

func mustAppend(dst []byte, value any) []byte {
	dst, err := binary.Append(dst, le, value)
	if err != nil {
		panic(fmt.Sprintf("wire: expected a type of fixed size, got %T", value))
	}
	return dst
}
