package main

import (
	"bytes"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/service"
	"github.com/lockstep-rsm/lockstep/service/servicetest"
)

func TestTheHighestBidWins(t *testing.T) {
	c := servicetest.Start(t, newAuction, servicetest.Options{})
	alice, bob := c.Open(servicetest.Client{}), c.Open(servicetest.Client{})
	require.Equal(t, "you lead", string(alice.Call([]byte("7 100"))[0]))
	require.Equal(t, "bid more than 100", string(bob.Call([]byte("7 90"))[0]))
	c.Restart(10 * time.Second)
	c.Advance(time.Minute)
	require.Equal(t, "lot 7 is yours for 100", string(alice.Receive()[0]))
}

func TestASaleIsLoggedAndCounted(t *testing.T) {
	c := servicetest.Start(t, newAuction, servicetest.Options{})
	c.Open(servicetest.Client{}).Send([]byte("7 100"), []byte("7 90"))
	require.InDelta(t, 1, c.Metric("auction_bids_total", "too low"), 0)
	require.InDelta(t, 1, c.Metric("auction_open_lots"), 0)
	c.Advance(time.Minute)
	require.InDelta(t, 100, c.Metric("auction_sale_price_sum"), 0)
	require.Equal(t, "sold a lot", c.Lines()[0].Message)
	require.Equal(t, "7", c.Lines()[0].Attrs["lot"])
}

func FuzzBids(f *testing.F) {
	f.Add([]byte("7 100\n3 40\n7 120\nnonsense"))
	f.Fuzz(func(t *testing.T, bids []byte) {
		c := servicetest.Start(t, newAuction, servicetest.Options{})
		s := c.Open(servicetest.Client{})
		for bid := range bytes.Lines(bids) {
			require.NotEmpty(t, s.Call(bid))
			c.Advance(25 * time.Second)
		}
	})
}

func TestLotsAreListedInOrder(t *testing.T) {
	c := servicetest.Start(t, newAuction, servicetest.Options{})
	c.Open(servicetest.Client{}).Send([]byte("7 100"), []byte("3 40"))
	answer, err := c.Query(service.Query{})
	require.NoError(t, err)
	require.Equal(t, "0 sold\nlot 3 stands at 40 until 12:01:00\nlot 7 stands at 100 until 12:01:00\n", string(answer.Payload))
}

func TestTheProgramRuns(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run(t.Context(), t.TempDir(), []string{"7 100", "7 90"}, &out))
	require.Contains(t, out.String(), "you lead\nbid more than 100\n")
	require.Contains(t, out.String(), " sold\n")
}
