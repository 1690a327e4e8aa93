package cluster_test

import (
	"fmt"
	"io"
	"log/slog"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
	"github.com/lockstep-rsm/lockstep/service"
)

// doorman echoes messages, tells a session of its takeover, and keeps the last close for whoever asks.
type doorman struct {
	service.Base
	lastClose string
}

func newDoorman(cluster.MemberID) service.ClusteredService { return new(doorman) }

func (*doorman) OnStart(service.Cluster, *service.Snapshot) error      { return nil }
func (*doorman) OnTakeSnapshot(io.Writer) error                        { return nil }
func (*doorman) OnSessionMessage(s *service.ClientSession, msg []byte) { s.Offer(msg) }

func (*doorman) OnSessionTakeover(s *service.ClientSession, t service.Takeover) {
	s.Offer(fmt.Append(nil, t.From, " ", t.To))
}

func (d *doorman) OnSessionClose(_ *service.ClientSession, reason service.CloseReason) {
	d.lastClose = reason.String()
}

func (d *doorman) OnQuery(service.Query) (service.Answer, error) {
	return service.Answer{Payload: []byte(d.lastClose)}, nil
}

func (r *rig) dialNamedAs(principal, name string) (*client.Session, error) {
	config := r.ConfigAs(principal)
	config.Session.Name = name
	s, err := client.Dial(r.ctx, config)
	if err == nil {
		r.t.Cleanup(s.Detach)
	}
	return s, err
}

func (r *rig) listSessions() (sessions []lockstep.ClientInfo) {
	r.t.Helper()
	all, err := client.ListClients(r.ctx, r.ClientConfig())
	require.NoError(r.t, err)
	for _, c := range all.Clients {
		if c.Kind == lockstep.KindSession {
			sessions = append(sessions, c)
		}
	}
	return sessions
}

func TestAPrincipalThatAbandonsSessionsLocksNobodyOut(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{tls: true, factory: newDoorman, configure: func(c *cluster.Config) { c.Limits.MaxSessions = 30 }})
		for i := range 27 {
			s, err := r.dialNamedAs("greedy", fmt.Sprint(i))
			require.NoError(t, err)
			s.Detach()
		}
		r.act(client.Snapshot)
		r.Restart(r.Members()...)
		_, err := r.dialNamedAs("greedy", "one more")
		assert.ErrorIs(t, err, client.ErrRefused)
		assert.ErrorContains(t, err, `principal "greedy" has as many sessions as it may`)
		_, err = r.dialNamedAs("greedy", "0")
		assert.NoError(t, err, "a takeover needs no place")
		r.say(r.DialAs("other"), "in")
		r.say(r.Dial(), "an admin too")

		closed, err := client.CloseSessions(r.ctx, r.ClientConfig(), lockstep.CloseRequest{Principal: "greedy"})
		require.NoError(t, err)
		assert.Equal(t, 27, closed.Closed)
		r.setLive("lockstep.principal_sessions/greedy", "1")
		_, err = r.dialNamedAs("greedy", "one more")
		assert.NoError(t, err)
		_, err = r.dialNamedAs("greedy", "two more")
		assert.ErrorIs(t, err, client.ErrRefused)
	})
}

func TestPastItsRateAPrincipalGetsBackPressureAndLosesNothing(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{tls: true, factory: newDoorman})
		r.setLive("lockstep.principal_bytes_per_second/flood", "1MiB")
		flood, calm := r.DialAs("flood"), r.DialAs("calm")
		const count, size = 1000, 16 << 10
		var receiving sync.WaitGroup
		receiving.Go(func() {
			for number := range uint64(count) {
				if reply, err := flood.Receive(r.ctx); !assert.NoError(t, err) || !assert.Equal(t, number+1, reply.Cause) {
					return
				}
			}
		})
		begun, pressed := time.Now(), 0
		for sent := 0; sent < count; {
			_, err := flood.TrySend(make([]byte, size))
			if err == nil {
				sent++
				continue
			}
			require.ErrorIs(t, err, client.ErrBackPressure)
			pressed++
			asked := time.Now()
			r.say(calm, "quick")
			assert.Less(t, time.Since(asked), 30*time.Millisecond, "in simulated time")
			time.Sleep(200 * time.Millisecond)
			if pressed == 20 {
				busiest := r.listSessions()[0]
				assert.Equal(t, []any{"flood", lockstep.StateThrottled}, []any{busiest.Principal, busiest.State})
				assert.InEpsilon(t, 1<<20, busiest.ByteRate, 0.2)
				_, err := client.TransferLeader(r.ctx, r.ClientConfig(), 0)
				require.NoError(t, err)
				r.say(calm, "back")
			}
		}
		receiving.Wait()
		assert.Greater(t, pressed, 20)
		assert.InDelta(t, count*size>>20-2, time.Since(begun).Seconds(), 1.5, "each leader lets a second's worth pass at once")
	})
}

func TestATakeoverLeavesBothAddresses(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		var log testkit.Log
		r := startRig(t, rigOptions{tls: true, factory: newDoorman, configure: func(c *cluster.Config) { c.Logger = log.Logger(slog.LevelInfo) }})
		takeOver := func() *client.Session {
			from := r.listSessions()[0].Address
			s, err := r.dialNamedAs("gateway", "g")
			require.NoError(t, err)
			to := r.listSessions()[0].Address
			require.NotEqual(t, from, to)
			for reply := (client.Reply{}); string(reply.Payload) != from+" "+to; {
				reply, err = s.Receive(r.ctx)
				require.NoError(t, err)
			}
			r.await("the takeover is logged", func() bool { return log.Count("taken over", "name=g principal=gateway from="+from+" to="+to) == 1 })
			return s
		}
		_, err := r.dialNamedAs("gateway", "g")
		require.NoError(t, err)
		takeOver().Detach()
		assert.Equal(t, 1, log.Count("level=WARN", "still connected"))

		r.act(client.Snapshot)
		r.Restart(r.Members()...)
		takeOver()
		assert.Equal(t, 2, log.Count("a named session was taken over"), "no replay logs one again")
		assert.Equal(t, 1, log.Count("level=WARN", "still connected"))
	})
}

func TestAnOperatorsCloseTellsTheServiceAndTheClientWhy(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{tls: true, factory: newDoorman})
		closeAs := func(config client.Config, request lockstep.CloseRequest) error {
			_, err := client.CloseSessions(r.ctx, config, request)
			return err
		}
		requireClosed := func(s *client.Session, reason string) {
			_, err := s.Receive(r.ctx)
			var closed *client.ClosedError
			require.ErrorAs(t, err, &closed)
			assert.Equal(t, client.CloseReason{Cause: client.ClosedByOperator, Text: reason}, closed.Reason)
		}
		present, bystander := r.DialAs("a"), r.DialAs("a")
		away, err := r.dialNamedAs("b", "g")
		require.NoError(t, err)
		away.Detach()
		discarded, err := r.dialNamedAs("c", "g")
		require.NoError(t, err)

		assert.ErrorIs(t, closeAs(r.ConfigAs("a"), lockstep.CloseRequest{ID: present.ID()}), client.ErrDenied)
		_, err = client.ListClients(r.ctx, r.ConfigAs("a"))
		assert.ErrorIs(t, err, client.ErrDenied)
		_, err = client.ListStreams(r.ctx, r.ConfigAs("a"))
		assert.ErrorIs(t, err, client.ErrDenied)
		assert.ErrorContains(t, closeAs(r.ClientConfig(), lockstep.CloseRequest{Name: "g"}), "2 principals have a session named")
		assert.ErrorIs(t, closeAs(r.ClientConfig(), lockstep.CloseRequest{ID: 99}), client.ErrDeclined)

		r.act(client.Suspend)
		r.send(present, "never applied")
		require.NoError(t, closeAs(r.ClientConfig(), lockstep.CloseRequest{ID: present.ID(), Reason: "too fast"}))
		requireClosed(present, "too fast")
		r.act(client.Resume)
		reader, err := client.NewReader(r.ClientConfig())
		require.NoError(t, err)
		defer reader.Close()
		answer, err := reader.Query(r.ctx, nil)
		require.NoError(t, err)
		assert.Equal(t, `closed by an operator: "too fast"`, string(answer.Payload))

		require.NoError(t, closeAs(r.ClientConfig(), lockstep.CloseRequest{Principal: "c", Reason: "gone", Discard: true}))
		requireClosed(discarded, "gone")

		require.NoError(t, closeAs(r.ClientConfig(), lockstep.CloseRequest{Name: "g", Reason: "while away"}))
		r.Stop(r.Leader())
		back, err := r.dialNamedAs("b", "g")
		require.NoError(t, err)
		requireClosed(back, "while away")
		r.say(bystander, "still here")
	})
}
