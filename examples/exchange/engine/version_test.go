package engine_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/examples/exchange/engine"
	"github.com/lockstep-rsm/lockstep/examples/exchange/trading"
	"github.com/lockstep-rsm/lockstep/examples/exchange/wire"
	"github.com/lockstep-rsm/lockstep/service/servicetest"
)

func TestVersion2BoundsTheLifeOfNewOrdersOnly(t *testing.T) {
	c := servicetest.Start(t, engine.New, servicetest.Options{AppVersion: 1})
	trader, id := c.Open(servicetest.Client{}), 0
	expiringIn := func(d time.Duration) trading.Reason {
		id++
		order := day(id, trading.Buy, 100, 1)
		order.TimeInForce, order.Expiry = trading.GTT, c.Time().Add(d).UnixNano()
		replies := trader.Call(wire.AppendOrder(nil, order))
		require.Len(t, replies, 1)
		reports, ok := wire.DecodeReports(nil, replies[0])
		require.True(t, ok)
		return reports[0].Reason
	}
	const limit = 90 * 24 * time.Hour
	assert.Equal(t, trading.NoReason, expiringIn(2*limit))
	c.Activate(2)
	assert.Equal(t, trading.ExpiryTooFar, expiringIn(limit+1))
	assert.Equal(t, trading.NoReason, expiringIn(limit))

	c.Restart(0) // which fails the test unless the first order is accepted again
	c.Snapshot()
	c.Restart(0)
	assert.Equal(t, trading.ExpiryTooFar, expiringIn(2*limit))
}
