package cluster_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
)

func TestClientsAreToldThatHistoryHasChangedAndCanGoOn(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRestoreRig(t, rigOptions{})
		running, named := r.Dial(), r.gateway(0)
		r.say(named, "publish s 2 1", "unacked")
		require.NoError(t, named.Ack(1))
		r.say(named, "kept")
		path, _ := r.backup()
		r.say(named, "publish s 2 1")
		old := named.Incarnation()
		named.Detach()
		events := r.subscribe(r.ClientConfig(), client.Cursor{})
		kept := r.expectEvents(events, 1, 2)
		lost := r.expectEvents(events, 3, 4)

		report := r.restore(path, cluster.RestoreOptions{})
		// The new history gives the same numbers to other events.
		r.say(r.Dial(), "publish s 5 1")
		_, err := running.Receive(r.ctx)
		require.ErrorIs(t, err, client.ErrOtherIncarnation)
		_, err = events.Receive(r.ctx)
		require.ErrorIs(t, err, client.ErrOtherIncarnation)
		_, err = client.Subscribe(r.ctx, r.ClientConfig(), "s", lost.Cursor)
		require.ErrorIs(t, err, client.ErrOtherIncarnation)
		r.snapshot()
		r.Restart(r.Members()...)
		of := func(incarnation client.Incarnation) func(*client.SessionConfig) {
			return func(c *client.SessionConfig) { c.Incarnation = incarnation }
		}
		for _, incarnation := range []client.Incarnation{0, old} {
			for _, firstReply := range []uint64{0, 2, 5} {
				_, err = r.tryGateway(firstReply, of(incarnation))
				require.ErrorIs(t, err, client.ErrOtherIncarnation)
			}
		}
		_, err = r.tryGateway(0, of(old), func(c *client.SessionConfig) { c.Name = "opened after the backup" })
		require.ErrorIs(t, err, client.ErrOtherIncarnation)

		history := r.history()
		assert.Equal(t, client.History{Incarnation: history.Incarnation, Parent: old, After: report.Position}, history)
		_, err = r.tryGateway(4, of(history.Incarnation))
		require.ErrorIs(t, err, client.ErrRepliesGone)
		named = r.gateway(0, of(history.Incarnation))
		assert.Equal(t, []uint64{3, 2}, []uint64{named.Applied(), named.NextReply()})
		r.expect(named, "unacked", "kept")
		r.say(named, "again")
		named.Detach()
		r.gateway(5)

		assert.LessOrEqual(t, kept.Cause.Entry, history.After)
		assert.Greater(t, lost.Cause.Entry, history.After)
		r.expectEvents(r.subscribe(r.ClientConfig(), client.Cursor{Incarnation: uint64(history.Incarnation), Number: kept.Cursor.Number}), 3, 7)
	})
}

func TestOldMembersBesideTheNewClusterNeitherJoinNorMisleadIt(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRestoreRig(t, rigOptions{})
		r.say(r.Dial(), "publish s 1 1")
		r.Sync()
		configs := r.fresh()
		_, err := cluster.Recover(r.files(), r.Dir(1), cluster.RestoreOptions{Nodes: configs})
		require.NoError(t, err)
		use := func(old bool, members ...cluster.MemberID) {
			r.Stop(members...)
			for _, id := range members {
				r.dirs[id] = configs[id-1].Dir
				if old {
					delete(r.dirs, id)
				}
			}
			r.Restart(members...)
		}

		use(false, 1, 2)
		use(true, 3)
		s := r.Dial()
		r.say(s, "publish s 1 1")
		events := r.subscribe(r.via(1), client.Cursor{})
		r.expectEvents(events, 1, 2)
		assert.False(t, r.Node(3).Status().Ready)

		// The old members now have the majority, a leader, and two of the client's three addresses.
		use(true, 2)
		r.await("the old members elect a leader", func() bool { return r.Node(2).Status().Ready && r.Node(3).Status().Ready })
		r.await("the new member has none", func() bool { return !r.Node(1).Status().Ready })
		r.send(s, "publish s 1 1")
		config := r.ClientConfig()
		config.Session.Incarnation, config.ReconnectTimeout = s.Incarnation(), 50*time.Millisecond
		_, err = client.Dial(r.ctx, config)
		require.ErrorIs(t, err, client.ErrUnavailable)
		answer, err := r.reader(r.via(2)).Query(r.ctx, []byte("s"))
		require.NoError(t, err)
		assert.Equal(t, "1", string(answer.Payload), "the old cluster has taken nothing from the new one's clients")
		status, err := client.Status(r.ctx, r.ClientConfig())
		require.NoError(t, err)
		assert.Zero(t, status.Leader, "the old cluster's leader must not pass for the new one's")
		assert.Equal(t, []client.Role{client.Unreachable, client.Unreachable}, []client.Role{status.Members[1].Role, status.Members[2].Role})

		use(false, 2, 3)
		r.expect(s, "publish s 1 1")
		r.expectEvents(events, 3, 3)
		r.snapshot()
	})
}
