package engine_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/examples/exchange/trading"
	"github.com/lockstep-rsm/lockstep/examples/exchange/wire"
)

func day(id int, side trading.Side, price, quantity int64) trading.Order {
	return trading.Order{Action: trading.New, ID: trading.OrderID(id), Side: side, Price: price, Quantity: quantity, TimeInForce: trading.Day}
}

// trader is a session that speaks the exchange's language.
type trader struct {
	*testing.T
	session *client.Session
}

func dial(t *testing.T, config client.Config) trader {
	session, err := client.Dial(t.Context(), config)
	require.NoError(t, err)
	t.Cleanup(session.Detach)
	return trader{t, session}
}

func (t trader) decode(reports []trading.Report, reply []byte) []trading.Report {
	reports, ok := wire.DecodeReports(reports, reply)
	if !ok || len(reply) >= wire.MaxBytes {
		t.Fatalf("a reply of %d bytes is too long, or is not reports", len(reply))
	}
	return reports
}

// call returns the answer to an order.
func (t trader) call(o trading.Order) (reports []trading.Report) {
	replies, err := t.session.Call(t.Context(), wire.AppendOrder(nil, o))
	require.NoError(t, err)
	for i, reply := range replies {
		reports = t.decode(reports, reply)
		require.Equal(t, i < len(replies)-1, wire.Continued(reply))
	}
	return reports
}

// receive waits for n reports.
func (t trader) receive(n int) (reports []trading.Report) {
	for len(reports) < n {
		reply, err := t.session.Receive(t.Context())
		if err != nil {
			t.Fatalf("after %d reports: %v", len(reports), err)
		}
		reports = t.decode(reports, reply.Payload)
	}
	require.Len(t, reports, n)
	return reports
}

// rest enters n orders that do not trade.
func (t trader) rest(n int, order func(i int) trading.Order) {
	const step = 10_000
	for first := 0; first < n; first += step {
		for i := first; i < min(first+step, n); i++ {
			if _, err := t.session.Send(t.Context(), wire.AppendOrder(nil, order(i))); err != nil {
				t.Fatal(err)
			}
		}
		require.Equal(t, trading.Accepted, t.receive(min(step, n-first))[0].Event)
	}
}

func ask(t *testing.T, config client.Config, request []byte) (client.Answer, error) {
	reader, err := client.NewReader(config)
	require.NoError(t, err)
	defer reader.Close()
	return reader.Query(t.Context(), request)
}

func cash(t *testing.T, config client.Config) trading.Balance {
	answer, err := ask(t, config, wire.BalancesRequest{}.Encode())
	require.NoError(t, err)
	balances, ok := wire.DecodeBalances(answer.Payload)
	require.True(t, ok)
	return balances[0]
}
