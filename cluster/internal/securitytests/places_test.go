package securitytests

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/cluster/locator"
)

func TestOnePrincipalCannotTakeEveryReadersOrWatchersPlace(t *testing.T) {
	const places = 5
	inVenue(t, 1, func(c *cluster.Config) { c.Streams.MaxReaders, c.MaxWatchers = places, places }, func(t *testing.T, v *venue) {
		for kind, open := range map[string]func(client.Config) (interface{ Close() }, error){
			"reader": func(c client.Config) (interface{ Close() }, error) {
				return client.Subscribe(t.Context(), c, "trades", client.Cursor{})
			},
			"watcher": func(c client.Config) (interface{ Close() }, error) {
				return client.WatchConfig(t.Context(), c, client.WatchOptions{}, "band")
			},
		} {
			take := func(principal string) error {
				config := v.ConfigAs(principal)
				config.ReconnectTimeout = time.Second
				opened, err := open(config)
				if err == nil {
					t.Cleanup(opened.Close)
				}
				return err
			}
			for range places - 1 {
				require.NoError(t, take("alice"), kind)
			}
			require.ErrorContains(t, take("alice"), "keeps the last places for other principals", kind)
			require.NoError(t, take("carol"), kind)
			require.ErrorIs(t, take("bob"), client.ErrUnavailable, kind)
		}
	})
}

func TestReadersAndWatchersAreListedWithTheirRates(t *testing.T) {
	inVenue(t, 2, nil, func(t *testing.T, v *venue) {
		v.use(v.ConfigAs("alice"))
		time.Sleep(5 * time.Second)
		clients, err := client.ListClients(t.Context(), v.ClientConfig())
		require.NoError(t, err)
		rows := map[string]lockstep.ClientInfo{}
		for _, c := range clients.Clients {
			if c.Principal == "alice" && c.Kind != lockstep.KindSession {
				rows[string(c.Kind)+" "+c.Name] = c
				assert.Contains(t, v.Members(), c.Member)
				assert.NotEmpty(t, c.Address)
			}
		}
		assert.InDelta(t, 4, rows["reader trades"].Rate, 0.6)
		assert.Positive(t, rows["reader trades"].ByteRate)
		assert.InDelta(t, 4, rows["reader "].Rate, 0.6, "queries")
		assert.Zero(t, rows["watcher pricer"].Rate, "its one update was five seconds ago")
		assert.NotZero(t, rows["watcher pricer"].LastAck)
	})
}

func TestOnePrincipalCannotTakeEveryCallOfALocatorsHandler(t *testing.T) {
	const places = 256
	var release chan struct{}
	var waiting sync.WaitGroup
	handlers := func(c *cluster.Config) {
		release = make(chan struct{}) // within simulated time
		c.Handlers = map[string]locator.Handler{"slow": {Public: true, Serve: func(_ context.Context, r locator.Request) (any, error) {
			if r.Principal.Name == "alice" {
				<-release
			}
			return r.Principal.Name, nil
		}}}
	}
	inVenue(t, 1, handlers, func(t *testing.T, v *venue) {
		defer waiting.Wait()
		defer close(release)
		alice := v.ConfigAs("alice")
		for range places {
			waiting.Go(func() { _ = client.Ask(t.Context(), alice, "slow", nil, nil) })
			time.Sleep(5 * time.Millisecond)
		}
		assert.ErrorContains(t, client.Ask(t.Context(), alice, "slow", nil, nil), "keeps the last places for other principals")
		assert.NoError(t, client.Ask(t.Context(), v.ConfigAs("carol"), "slow", nil, new(string)))
	})
}
