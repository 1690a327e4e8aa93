package cluster_test

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
)

// drain receives until the session ends, and returns how many replies came.
func (r *rig) drain(s *client.Session) (replies int, end *client.ClosedError) {
	r.t.Helper()
	for {
		reply, err := s.Receive(r.ctx)
		if err != nil {
			require.ErrorAs(r.t, err, &end)
			return replies, end
		}
		replies++
		require.EqualValues(r.t, replies, reply.Number)
	}
}

func TestAClientThatKnowsOnlyAFollowerFindsEveryLeader(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{})
		known, config := r.follower(), r.ClientConfig()
		config.Addresses = config.Addresses[known-1 : known]
		s, err := client.Dial(r.ctx, config)
		require.NoError(t, err)
		defer func() { _ = abandon(s) }()
		r.say(s, "redirected")

		r.Stop(known)
		r.Restart(r.Running()...)
		r.say(s, "without the one it knew")
	})
}

func TestAClientGivesUpOnALostClusterAndItsSessionExpires(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{nodes: 1, configure: withShortSessions})
		r.Leader()
		config := r.ClientConfig()
		config.ReconnectTimeout = 500 * time.Millisecond
		s, err := client.Dial(r.ctx, config)
		require.NoError(t, err)
		r.send(s, "applied")
		require.NoError(t, s.Flush(r.ctx))

		r.Stop(1)
		_, end := r.drain(s)
		require.ErrorIs(t, end, client.ErrUnavailable)
		require.EqualValues(t, 1, end.Applied)
		require.Zero(t, end.Unknown)

		r.Restart(1)
		r.awaitEvent("close 1: expired")
		r.Restart(1)
		r.requireJournal("init", "open 1", "applied", "close 1: expired")
	})
}

func TestAnIdleClientDoesNotExpire(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{configure: withShortSessions})
		idle, gone := r.Dial(), r.Dial()
		r.act(client.Suspend)
		r.send(gone, "withdrawn")
		require.Error(t, abandon(gone))
		r.Restart(r.Leader())
		r.act(client.Resume)

		r.awaitEvent("close 2: expired")
		r.say(idle, "still here")
		r.requireJournal("init", "open 1", "open 2", "close 2: expired", "still here")
	})
}

func TestASlowConsumerIsClosedAndToldWhy(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{configure: func(c *cluster.Config) {
			c.SessionTimeout, c.Limits.OutboxSoftBytes = shortSession, 64<<10
		}})
		slow, other := r.Dial(), r.Dial()
		r.send(slow, "burst 400 10000")
		require.NoError(t, slow.Flush(r.ctx))
		r.say(other, "not held up")

		r.awaitEvent("close 1: " + client.SlowConsumer.String())
		_, end := r.drain(slow)
		require.Equal(t, client.SlowConsumer, end.Reason.Cause)
		require.EqualValues(t, 1, end.Applied)
		r.say(other, "still here")
		r.snapshot()
	})
}

func TestABurstFarPastTheSoftLimitClosesNoClientThatReceives(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{configure: func(c *cluster.Config) { c.Limits.OutboxSoftBytes = 64 << 10 }})
		s := r.Dial()
		r.send(s, "burst 400 10000")
		r.send(s, "behind the burst")

		r.expect(s, slices.Repeat([]string{string(make([]byte, 10000))}, 400)...)
		r.expect(s, "behind the burst")
		r.requireJournal("init", "open 1", "burst 400 10000", "behind the burst")
	})
}

func TestAnOutboxPastItsHardLimitClosesTheSession(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{configure: func(c *cluster.Config) {
			c.Limits = cluster.Limits{MaxMessageBytes: 1 << 10, OutboxSoftBytes: 4 << 10, OutboxHardBytes: 10 << 10}
		}})
		s := r.Dial()
		r.send(s, "burst 50 1000")

		replies, end := r.drain(s)
		require.Equal(t, 10, replies)
		require.Equal(t, client.SlowConsumer, end.Reason.Cause)
		require.True(t, end.RepliesLost)
		r.snapshot()
	})
}

func TestACloseByTheServiceFollowsItsRepliesAcrossFailover(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{})
		s := r.Dial()
		r.act(client.Suspend)
		// The burst is more than the client takes unasked, so the rest of it and the close wait in the outbox.
		for _, text := range []string{"burst 400 10000", "dismiss", "too late"} {
			r.send(s, text)
		}
		r.act(client.Resume)
		r.awaitEvent("close 1: closed by the service")
		r.snapshot()
		r.Restart(r.Members()...)

		replies, end := r.drain(s)
		require.Equal(t, 401, replies)
		require.Equal(t, &client.ClosedError{
			Reason: client.CloseReason{Cause: client.ClosedByService, Code: 7, Text: "dismissed"}, Applied: 2,
		}, end)
		_, err := s.Send(r.ctx, []byte("later still"))
		require.ErrorIs(t, err, client.ErrClosed)
		r.requireJournal("init", "open 1", "burst 400 10000", "dismiss", "close 1: closed by the service")
	})
}

func TestARefusedSessionTakesNoID(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{configure: func(c *cluster.Config) { c.Limits.MaxSessions, c.SessionTimeout = 2, 5*time.Second }})
		first, _ := r.Dial(), r.Dial()

		_, err := client.Dial(r.ctx, r.ClientConfig())
		require.ErrorIs(t, err, client.ErrRefused)
		require.ErrorContains(t, err, "2 sessions")
		stranger := r.ClientConfig()
		stranger.Cluster = "another"
		_, err = client.Dial(r.ctx, stranger)
		require.ErrorIs(t, err, client.ErrRefused)

		require.NoError(t, first.Close(r.ctx))
		var third *client.Session
		r.await("the closed session's place is free", func() bool {
			third, err = client.Dial(r.ctx, r.ClientConfig())
			return !errors.Is(err, client.ErrRefused)
		})
		require.NoError(t, err)
		require.NoError(t, third.Close(r.ctx))
		r.requireJournal("init", "open 1", "open 2", "close 1: closed by the client", "open 3", "close 3: closed by the client")
	})
}
