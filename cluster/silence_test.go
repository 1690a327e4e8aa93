package cluster_test

import (
	"context"
	"fmt"
	"io"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
	"github.com/lockstep-rsm/lockstep/service"
)

// announcer answers each message with itself, and publishes it too.
type announcer struct {
	service.Base
	cluster service.Cluster
}

func newAnnouncer(cluster.MemberID) service.ClusteredService { return new(announcer) }

func (a *announcer) OnStart(c service.Cluster, _ *service.Snapshot) error {
	a.cluster = c
	return nil
}

func (a *announcer) OnSessionMessage(s *service.ClientSession, message []byte) {
	s.Offer(message)
	_ = a.cluster.Publish("s", message) // a test would miss the event
}

func (*announcer) OnTakeSnapshot(io.Writer) error                { return nil }
func (*announcer) OnQuery(service.Query) (service.Answer, error) { return service.Answer{}, nil }

var allClients = []cluster.MemberID{testkit.Clients}

// seededWith is a client's config with the addresses of some members, in that order.
func (r *linkRig) seededWith(members ...cluster.MemberID) client.Config {
	config := r.Clients
	config.Addresses = nil
	for _, id := range members {
		config.Addresses = append(config.Addresses, r.Clients.Addresses[id-1])
	}
	return config
}

func (r *linkRig) allAreReady() bool {
	return !slices.ContainsFunc(r.Members(), func(id cluster.MemberID) bool { return !r.Nodes[id].Status().Ready })
}

func TestMembersAndClientsAreBackSoonAfterPacketsWereDropped(t *testing.T) {
	t.Parallel()
	for name, cutOff := range map[string]func(*linkRig) []cluster.MemberID{
		"a follower": func(r *linkRig) []cluster.MemberID { return r.followers[:1] },
		"the leader": func(r *linkRig) []cluster.MemberID { return r.leader },
		"everybody":  (*linkRig).Members,
	} {
		// The shorter loss ends just after a retransmission, and before anyone has given a connection up.
		for _, loss := range []time.Duration{1500 * time.Millisecond, 30 * time.Second} {
			t.Run(fmt.Sprint(name, " for ", loss), func(t *testing.T) {
				testkit.RunSimulated(t, func(t *testing.T) {
					r := startLinkRigOf(t, 3, newAnnouncer)
					lost := cutOff(r)
					config := r.seededWith(lost[0])
					config.Replica.Prefer, config.Session.Timeout = lost[0], time.Hour
					session := r.Dial(config)
					subscription, err := client.Subscribe(r.Ctx, config, "s", client.Cursor{})
					require.NoError(t, err)
					defer subscription.Close()
					_, err = subscription.Receive(r.Ctx)
					require.NoError(t, err)
					watch, err := client.WatchConfig(r.Ctx, config, client.WatchOptions{})
					require.NoError(t, err)
					defer watch.Close()
					_, err = watch.Receive(r.Ctx)
					require.NoError(t, err)
					watch.Ack()
					reader, err := client.NewReader(config)
					require.NoError(t, err)
					defer reader.Close()
					_, err = reader.Query(r.Ctx, nil)
					require.NoError(t, err)

					liftMembers := r.network.Impose(testkit.Rule{Drop: true, Match: testkit.Around(lost, r.Members())})
					liftClients := r.network.Impose(testkit.Rule{Drop: true, Match: testkit.Around(allClients, r.Members())})
					_, err = session.Send(r.Ctx, []byte("during the loss"))
					require.NoError(t, err)
					queried := make(chan error, 1)
					go func() {
						_, err := reader.Query(r.Ctx, nil)
						queried <- err
					}()
					time.Sleep(loss)
					liftMembers()
					liftClients()
					healed := time.Now()

					reply, err := session.Receive(r.Ctx)
					require.NoError(t, err)
					require.Equal(t, "during the loss", string(reply.Payload))
					event, err := subscription.Receive(r.Ctx)
					require.NoError(t, err)
					require.Equal(t, "during the loss", string(event.Payload))
					require.NoError(t, <-queried)
					change, err := client.SetValue(r.Ctx, config, client.Set{Name: "v", Text: "1"})
					require.NoError(t, err)
					_, err = watch.Receive(r.Ctx)
					require.NoError(t, err)
					r.Await("all are ready, and have applied the change", func() bool {
						return r.allAreReady() && r.Nodes[lost[0]].Status().AppliedPosition >= change.Position
					})
					t.Log("all were back after", time.Since(healed))
					require.Less(t, time.Since(healed), 3*time.Second)
					if !slices.Contains(lost, r.leader[0]) {
						require.Equal(t, r.term, r.Nodes[lost[0]].Status().Term, "the leader was deposed")
					}
				})
			})
		}
	}
}

func TestClientsLeaveASeedThatHasLostItsLeader(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startLinkRigOf(t, 3, newAnnouncer)
		seed := r.followers[:1]
		r.network.Impose(testkit.Rule{Drop: true, Match: testkit.Around(seed, r.Members())})
		time.Sleep(5 * time.Second)
		config := r.seededWith(seed...)
		for name, use := range map[string]func(context.Context) error{
			"a session": func(ctx context.Context) error {
				s, err := client.Dial(ctx, config)
				if err == nil {
					s.Detach()
				}
				return err
			},
			"an operator's request": func(ctx context.Context) error {
				_, err := client.Resume(ctx, config)
				return err
			},
			"a query": func(ctx context.Context) error {
				reader, err := client.NewReader(config)
				require.NoError(t, err)
				defer reader.Close()
				_, err = reader.Query(ctx, nil)
				return err
			},
			"a subscription": func(ctx context.Context) error {
				s, err := client.Subscribe(ctx, config, "s", client.Cursor{})
				if err == nil {
					s.Close()
				}
				return err
			},
			"a watch": func(ctx context.Context) error {
				w, err := client.WatchView(ctx, config, client.WatchOptions{})
				if err == nil {
					w.Close()
				}
				return err
			},
			"status": func(ctx context.Context) error {
				status, err := client.Status(ctx, config)
				require.Equal(t, r.leader[0], status.Leader)
				return err
			},
		} {
			ctx, cancel := context.WithTimeout(r.Ctx, 2*time.Second)
			require.NoError(t, use(ctx), name)
			cancel()
		}
	})
}

func TestASearchDoesNotWaitOutMembersThatAcceptAndSayNothing(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startLinkRigOf(t, 5, newAnnouncer)
		silent := []cluster.MemberID{r.followers[0], r.leader[0]}
		r.network.Impose(testkit.Rule{Hold: true, Match: testkit.Around(silent, append(r.Members(), testkit.Clients))})
		start := time.Now()
		// The last seed still names the silent leader.
		requireEcho(t, r.Dial(r.seededWith(silent[0], silent[1], r.followers[1])))
		require.Less(t, time.Since(start), 2*time.Second)

		requireEcho(t, r.session)
		require.Less(t, time.Since(start), 3*time.Second, "a session that was connected waits out only its own leader")
	})
}
