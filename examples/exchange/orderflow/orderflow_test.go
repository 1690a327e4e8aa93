package orderflow_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/examples/exchange/orderflow"
	"github.com/lockstep-rsm/lockstep/examples/exchange/trading"
	"github.com/lockstep-rsm/lockstep/examples/exchange/venue"
)

func TestTheSeedDecidesTheOrders(t *testing.T) {
	first := orderflow.Generate(1, 500)
	require.Equal(t, first, orderflow.Generate(1, 500))
	require.NotEqual(t, first, orderflow.Generate(2, 500))
}

func TestOrdersAreWellFormedAndCauseEveryEvent(t *testing.T) {
	events := map[trading.Event]int{}
	v := venue.New(venue.Reports(func(_ venue.Session, r trading.Report) {
		events[r.Event]++
		if r.Event == trading.Rejected {
			require.Equal(t, trading.NotResting, r.Reason)
		}
	}))
	for _, o := range orderflow.Generate(1, 20_000) {
		v.Apply(venue.Sender{Session: 1}, o)
	}
	for event := trading.Accepted; event <= trading.Rejected; event++ {
		require.Greater(t, events[event], 100, event)
	}
}
