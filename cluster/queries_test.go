package cluster_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/cluster/clustertest"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
	"github.com/lockstep-rsm/lockstep/service"
)

func TestAQueryOnAnyReplicaSeesEveryWriteBeforeItAndNamesItsCursor(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{})
		s := r.Dial()
		var answer client.Answer
		for _, id := range r.Members() {
			reader := r.reader(r.via(id))
			for range 20 {
				want := fmt.Sprint(answer.Cursors["s"].Number + 1)
				r.say(s, "publish s 1 1")
				var err error
				answer, err = reader.Query(r.ctx, []byte("s"))
				require.NoError(t, err)
				require.Equal(t, want, string(answer.Payload))
			}
		}
		r.say(s, "publish s 1 1")
		next := r.expectEvents(r.subscribe(r.ClientConfig(), answer.Cursors["s"]), 61, 61)
		assert.Greater(t, next.Cause.Entry, answer.Position)
	})
}

func TestWithoutAMajorityOnlyAStaleQueryIsAnswered(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{})
		r.say(r.Dial(), "publish s 1 1")
		r.Sync()
		r.Stop(r.others(r.Leader())...)
		config := r.ClientConfig()
		config.ReconnectTimeout = time.Nanosecond

		_, err := r.reader(config).Query(r.ctx, []byte("s"))
		require.ErrorIs(t, err, client.ErrUnavailable)
		answer, err := r.reader(r.ClientConfig()).QueryStale(r.ctx, []byte("s"))
		require.NoError(t, err)
		assert.Equal(t, "1", string(answer.Payload))
	})
}

func TestAQueryThatFailsOrTriesToWriteHarmsNoNode(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{nodes: 1})
		reader := r.reader(r.ClientConfig())
		for request, want := range map[string]string{"refuse": "not today", "write": "panicked"} {
			_, err := reader.Query(r.ctx, []byte(request))
			require.ErrorIs(t, err, client.ErrQuery)
			require.ErrorContains(t, err, want)
		}
		_, err := reader.Query(r.ctx, make([]byte, 64<<10+1))
		require.ErrorIs(t, err, client.ErrTooLarge)

		r.say(r.Dial(), "publish s 1 1")
		r.expectEvents(r.subscribe(r.ClientConfig(), client.Cursor{}), 1, 1)
	})
}

func TestStreamsAreAuthorisedOneByOneAndNamesBelongToTheirPrincipals(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		c := clustertest.Start(t, func() service.ClusteredService { return &recorder{probe: new(probe)} }, clustertest.Options{
			Simulate: true,
			Nodes:    1, TLS: true, Configure: func(c *cluster.Config) {
				c.Access.Streams = []cluster.StreamRule{{Principals: []string{"*"}, Read: []string{"fills/{principal}"}}}
			},
		})
		ctx, alice, bob := t.Context(), c.ConfigAs("alice"), c.ConfigAs("bob")
		own, err := client.Subscribe(ctx, alice, "fills/alice", client.Cursor{})
		require.NoError(t, err)
		own.Close()
		_, err = client.Subscribe(ctx, bob, "fills/alice", client.Cursor{})
		require.ErrorIs(t, err, client.ErrDenied)

		reader, err := client.NewReader(bob)
		require.NoError(t, err)
		defer reader.Close()
		_, err = reader.CursorAt(ctx, "fills/alice", time.Now())
		require.ErrorIs(t, err, client.ErrDenied)
		answer, err := reader.Query(ctx, []byte("who"))
		require.NoError(t, err)
		assert.Equal(t, "bob false", string(answer.Payload))

		var ids []client.SessionID
		for _, config := range []client.Config{alice, bob, alice} {
			config.Session.Name = "gw"
			s, err := client.Dial(ctx, config)
			require.NoError(t, err)
			defer s.Detach()
			ids = append(ids, s.ID())
		}
		assert.Equal(t, []client.SessionID{1, 2, 1}, ids)
	})
}
