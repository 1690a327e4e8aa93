package cluster_test

import (
	"context"
	"fmt"
	"io"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
)

// tryGateway dials a session named "gw" with manual acks, which a busy machine does not disconnect.
func (r *rig) tryGateway(firstReply uint64, adjust ...func(*client.SessionConfig)) (*client.Session, error) {
	config := r.ClientConfig()
	config.Session = client.SessionConfig{Name: "gw", ManualAcks: true, FirstReply: firstReply, DisconnectTimeout: time.Hour}
	for _, f := range adjust {
		f(&config.Session)
	}
	s, err := client.Dial(r.ctx, config)
	if err == nil {
		r.t.Cleanup(s.Detach)
	}
	return s, err
}

func (r *rig) gateway(firstReply uint64, adjust ...func(*client.SessionConfig)) *client.Session {
	r.t.Helper()
	s, err := r.tryGateway(firstReply, adjust...)
	require.NoError(r.t, err)
	return s
}

func TestANamedSessionOutlivesItsHolderAndTheWholeCluster(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{})
		first := r.gateway(0)
		r.say(first, "a", "b", "c")
		require.NoError(t, first.Ack(1))
		r.say(first, "d") // the ack is ahead of it
		first.Detach()
		r.snapshot()
		r.Restart(r.Members()...)

		for _, gone := range []uint64{1, 6} {
			_, err := r.tryGateway(gone)
			require.ErrorIs(t, err, client.ErrRepliesGone)
		}
		second := r.gateway(3)
		assert.Equal(t, first.ID(), second.ID())
		assert.EqualValues(t, 4, second.Applied())
		r.expect(second, "c", "d")
		number, err := second.Send(r.ctx, []byte("e"))
		require.NoError(t, err)
		assert.EqualValues(t, 5, number)
		r.expect(second, "e")
		r.requireJournal("init", "open 1", "a", "b", "c", "d", "e")
	})
}

func TestUnackedRepliesAreNotRepeatedAfterAFailoverButAreAfterATakeover(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{})
		first := r.gateway(0)
		r.say(first, "a", "b")
		r.Stop(r.Leader())
		r.say(first, "c")
		require.ErrorContains(t, first.Ack(4), "the last one received is 3")

		second := r.gateway(0)
		r.expect(second, "a", "b", "c")
		_, err := first.Receive(r.ctx)
		require.ErrorIs(t, err, client.ErrSuperseded)
		_, err = first.Send(r.ctx, []byte("late"))
		require.ErrorIs(t, err, client.ErrSuperseded)
		r.say(second, "d")
		r.requireJournal("init", "open 1", "a", "b", "c", "d")
	})
}

func TestWithManualAcksASessionEndsOnlyWhenAllIsAcked(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{nodes: 1})
		first := r.gateway(0)
		_, err := first.Call(r.ctx, []byte("unsent"))
		require.ErrorContains(t, err, "use Send and Receive")
		r.say(first, "a")
		ctx, giveUp := context.WithCancel(r.ctx)
		closed := make(chan error)
		go func() { closed <- first.Close(ctx) }()
		_, err = first.Receive(r.ctx)
		require.ErrorIs(t, err, io.EOF)
		giveUp()
		<-closed

		second := r.gateway(1)
		r.expect(second, "a")
		require.NoError(t, second.Ack(1))
		require.NoError(t, second.Close(r.ctx))

		_, err = r.tryGateway(2)
		require.ErrorIs(t, err, client.ErrNoSession)
		assert.EqualValues(t, 2, r.gateway(0).ID())
	})
}

func TestASilentGatewayIsDisconnectedThenResumedAndInTheEndExpires(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{})
		r.gateway(0, func(c *client.SessionConfig) { c.DisconnectTimeout = 100 * time.Millisecond }).Detach()
		r.awaitEvent("disconnect gw")
		r.snapshot()
		r.Restart(r.Members()...)

		second := r.gateway(0)
		r.say(second, "back")
		journal := r.probes[r.Leader()].journal()
		assert.Equal(t, []string{"disconnect gw", "resume gw", "back"}, journal[len(journal)-3:])

		r.gateway(0, func(c *client.SessionConfig) { c.Timeout = 200 * time.Millisecond }).Detach()
		r.awaitEvent("close 1: expired")
	})
}

func TestMessagesToItselfArriveOnceAcrossSuspensionSnapshotAndRestart(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		const count = 200
		r := startRig(t, rigOptions{})
		s := r.Dial()
		r.say(s, fmt.Sprint("countdown ", count))
		r.act(client.Suspend)
		r.snapshot()
		r.Restart(r.Members()...)
		r.act(client.Resume)
		r.Stop(r.Leader())
		r.awaitEvent("count 0")

		want := []string{"init", "open 1", fmt.Sprint("countdown ", count)}
		for n := count; n >= 0; n-- {
			want = append(want, fmt.Sprint("count ", n))
		}
		r.requireJournal(want...)
	})
}

func TestPastTheTotalOfAllOutboxesTheFullestIsDroppedAndNoOther(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{configure: func(c *cluster.Config) {
			c.Limits = cluster.Limits{MaxMessageBytes: 1 << 10, OutboxSoftBytes: 1 << 20, OutboxHardBytes: 4 << 20, OutboxTotalBytes: 5 << 20}
		}})
		hoarder, healthy := r.gateway(0), r.Dial()
		r.send(hoarder, "burst 3500 1000")
		require.NoError(t, hoarder.Flush(r.ctx))
		replies, err := healthy.Call(r.ctx, []byte("burst 2500 1000"))
		require.NoError(t, err)
		assert.Len(t, replies, 2500)

		for err == nil {
			_, err = hoarder.Receive(r.ctx)
		}
		var closed *client.ClosedError
		require.ErrorAs(t, err, &closed)
		assert.Equal(t, client.ClosedError{Reason: client.CloseReason{Cause: client.SlowConsumer}, Applied: 1, RepliesLost: true}, *closed)
		r.say(healthy, "still here")
		r.snapshot()
		assert.False(t, slices.Contains(r.probes[1].journal(), "close 2: "+client.SlowConsumer.String()))
	})
}

func TestACallWhoseReplyWasRefusedFails(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{nodes: 1})
		_, err := r.Dial().Call(r.ctx, []byte("burst 1 2000000"))
		var closed *client.ClosedError
		require.ErrorAs(t, err, &closed)
		assert.True(t, closed.RepliesLost)
	})
}
