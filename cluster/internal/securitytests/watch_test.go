package securitytests

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
)

func TestAWatcherGetsOnlyTheValuesThatItMayRead(t *testing.T) {
	t.Parallel()
	r := startRig(t, 1, func(c *cluster.Config) {
		c.Access.Config = []cluster.StreamRule{{Principals: []string{"alice"}, Read: []string{"bands/*", "tick"}}}
	})
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	set := func(name string, dependsOn ...string) {
		_, err := client.SetValue(ctx, r.ClientConfig(), client.Set{Name: name, DependsOn: dependsOn})
		require.NoError(t, err)
	}
	set("secret")
	set("tick")
	set("bands/a", "tick")
	alice := r.ConfigAs("alice")
	for name, config := range map[string]client.Config{"*": alice, "secret": alice, "missing": alice, "tick*": alice, "tick": r.ConfigAs("eve"), "bands/a": r.anonymous()} {
		_, err := client.WatchConfig(ctx, config, client.WatchOptions{}, name)
		require.ErrorIs(t, err, client.ErrDenied, name)
	}

	for _, overreach := range []func(*client.ConfigWatch){
		func(w *client.ConfigWatch) { require.NoError(t, w.Ask("secret")) },
		func(*client.ConfigWatch) { set("bands/b", "secret") },
	} {
		w, err := client.WatchConfig(ctx, alice, client.WatchOptions{}, "bands/*")
		require.NoError(t, err)
		t.Cleanup(w.Close)
		update, err := w.Receive(ctx)
		require.NoError(t, err)
		assert.Equal(t, []string{"tick", "bands/a"}, update.Changed)
		w.Ack()

		_, err = client.Watchers(ctx, alice, client.ConfigTopic)
		require.ErrorIs(t, err, client.ErrDenied)
		members, err := client.Watchers(ctx, r.ClientConfig(), client.ConfigTopic)
		require.NoError(t, err)
		assert.Equal(t, "alice", members[0].Watchers[0].Principal)

		overreach(w)
		_, err = w.Receive(ctx)
		require.ErrorIs(t, err, client.ErrDenied)
		assert.ErrorContains(t, err, "secret")
	}
}
