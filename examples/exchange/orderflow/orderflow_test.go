package orderflow_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/examples/exchange/book"
	"github.com/lockstep-rsm/lockstep/examples/exchange/orderflow"
)

func TestTheSeedDecidesTheOrders(t *testing.T) {
	first := orderflow.Generate(1, 500)
	require.Equal(t, first, orderflow.Generate(1, 500))
	require.NotEqual(t, first, orderflow.Generate(2, 500))
}

func TestOrdersAreWellFormedAndCauseEveryEvent(t *testing.T) {
	events := map[book.Event]int{}
	b := book.Empty()
	for _, o := range orderflow.Generate(1, 20_000) {
		b.Apply(o, func(r book.Report) {
			events[r.Event]++
			if r.Event == book.Rejected {
				require.Equal(t, book.NotResting, r.Reason)
			}
		})
	}
	for event := book.Accepted; event <= book.Rejected; event++ {
		require.Greater(t, events[event], 100, event)
	}
}
