package cluster_test

import (
	"slices"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/cluster/clustertest"
	"github.com/lockstep-rsm/lockstep/cluster/internal/testrig"
	"github.com/lockstep-rsm/lockstep/internal/environment"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
	"github.com/lockstep-rsm/lockstep/service"
)

const (
	defaultElectionTimeout = 300 * time.Millisecond
	// promptly is in simulated time, where a packet takes up to a millisecond.
	promptly = defaultElectionTimeout / 4
)

func requireEcho(t *testing.T, s *client.Session) {
	t.Helper()
	_, err := s.Send(t.Context(), []byte("ping"))
	require.NoError(t, err)
	reply, err := s.Receive(t.Context())
	require.NoError(t, err)
	require.Equal(t, "ping", string(reply.Payload))
}

func TestALeaderThatHasGoneIsReplacedWithoutAnElectionTimeout(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		options        clustertest.Options
		restartsAtOnce bool
	}{
		"three voters":            {},
		"five voters":             {options: clustertest.Options{Nodes: 5}},
		"TLS":                     {options: clustertest.Options{TLS: true}},
		"it is back at once":      {restartsAtOnce: true},
		"it is back at once, TLS": {options: clustertest.Options{TLS: true}, restartsAtOnce: true},
	} {
		t.Run(name, func(t *testing.T) {
			testkit.RunSimulated(t, func(t *testing.T) {
				test.options.Simulate = true
				c := clustertest.StartEach(t, testrig.Echo, test.options)
				s := c.Dial()
				for range 2 {
					requireEcho(t, s)
					c.Sync()
					old := c.Leader()
					term, start := c.Node(old).Status().Term, time.Now()
					c.Stop(old)
					if test.restartsAtOnce {
						c.Restart(old)
					}
					requireEcho(t, s)
					require.Less(t, time.Since(start), promptly)
					require.Equal(t, term+1, c.Node(c.Leader()).Status().Term, "the vote was split")
					// Five voters go on with one down.
					if len(c.Running()) == 2 {
						c.Restart(old)
					}
				}
			})
		})
	}
}

// linkRig is some nodes that echo, and the network between them.
type linkRig struct {
	*testrig.Rig
	network   *testkit.Network
	session   *client.Session
	term      lockstep.Term
	leader    []cluster.MemberID
	followers []cluster.MemberID
}

func startLinkRig(t *testing.T) *linkRig { return startLinkRigOf(t, 3, testrig.Echo) }

func startLinkRigOf(t *testing.T, nodes int, factory func(cluster.MemberID) service.ClusteredService) *linkRig {
	r := &linkRig{network: testkit.NewMemoryNetwork(time.Millisecond)}
	t.Cleanup(r.network.Close)
	r.Rig = testrig.OnNetwork(t, r.network, "links", t.TempDir(), nodes, factory)
	env := environment.From(r.Ctx)
	env.FS = vfs.NewMem()
	r.Ctx = environment.With(r.Ctx, env)
	require.NoError(t, cluster.Format(r.Ctx, r.AllConfigs()...))
	r.StartAll()
	r.session = r.Dial(r.Clients)
	requireEcho(t, r.session)
	for _, id := range r.Members() {
		if status := r.Nodes[id].Status(); status.Role == client.Leader {
			r.leader, r.term = append(r.leader, id), status.Term
		} else {
			r.followers = append(r.followers, id)
		}
	}
	require.Len(t, r.leader, 1)
	return r
}

// aroundLeader matches all of the leader's links.
func (r *linkRig) aroundLeader() func(testkit.Link) bool {
	return testkit.Around(r.leader, append(slices.Clone(r.followers), testkit.Clients))
}

func TestTheFollowerWithTheLongerLogReplacesADeadLeaderAtOnce(t *testing.T) {
	t.Parallel()
	for behind, name := range []string{"the lower id is behind", "the higher id is behind"} {
		t.Run(name, func(t *testing.T) {
			testkit.RunSimulated(t, func(t *testing.T) {
				r := startLinkRig(t)
				r.network.Impose(testkit.Rule{Hold: true, Match: testkit.Between(r.leader, r.followers[behind:behind+1])})
				requireEcho(t, r.session)
				start := time.Now()
				r.network.Impose(testkit.Rule{Refuse: true, Match: r.aroundLeader()})
				requireEcho(t, r.session)
				require.Less(t, time.Since(start), promptly)
				status := r.Nodes[r.followers[1-behind]].Status()
				require.Equal(t, client.Leader, status.Role)
				require.Equal(t, r.term+1, status.Term)
			})
		})
	}
}

func TestALeaderThatHasRestartedBeforeItsFollowersNoticeIsReplacedAtOnce(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startLinkRig(t)
		start := time.Now()
		// The ends of its connections arrive only when its port is open again, so no call is refused.
		const delay = 50 * time.Millisecond
		lift := r.network.Impose(testkit.Rule{Delay: delay, Match: testkit.Between(r.leader, r.followers)})
		r.Stop(r.leader...)
		lift()
		r.Start(r.leader...)
		require.Less(t, time.Since(start), delay)
		requireEcho(t, r.session)
		require.Less(t, time.Since(start), delay+promptly)
	})
}

func TestAQueryFollowsADeadLeadersSuccessorAtOnce(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{configure: func(c *cluster.Config) { c.ElectionTimeout = defaultElectionTimeout }})
		s, old := r.Dial(), r.Leader()
		// This member is behind, so its question reaches the new leader before that has committed anything.
		behind := r.follower()
		reader := r.reader(r.via(behind))
		r.say(s, "publish s 1 1")
		r.Sync()
		r.Partition(behind)
		r.say(s, "publish s 1 1")
		start := time.Now()
		r.Partition(old)
		answer, err := reader.Query(r.ctx, []byte("s"))
		require.NoError(t, err)
		require.Equal(t, "2", string(answer.Payload))
		require.Less(t, time.Since(start), defaultElectionTimeout/2)
	})
}

func TestASilentLeaderIsGivenItsElectionTimeout(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startLinkRig(t)
		start := time.Now()
		r.network.Impose(testkit.Rule{Hold: true, Match: r.aroundLeader()})
		r.network.Cut(r.aroundLeader())
		r.Await("there is an election", func() bool { return r.Nodes[r.followers[0]].Status().Term > r.term })
		require.Greater(t, time.Since(start), defaultElectionTimeout*3/4)
	})
}

func TestBrokenLinksDeposeNoLeaderThatAMajorityHears(t *testing.T) {
	t.Parallel()
	refuse := func(r *linkRig, match func(testkit.Link) bool) func() {
		return r.network.Impose(testkit.Rule{Refuse: true, Match: match})
	}
	resetAll := func(r *linkRig) { r.network.Cut(func(testkit.Link) bool { return true }) }
	for name, fault := range map[string]func(r *linkRig, one, other []cluster.MemberID) (lift func()){
		"one link is refused": func(r *linkRig, one, _ []cluster.MemberID) func() {
			return refuse(r, testkit.Around(r.leader, one))
		},
		"the way from the leader is refused": func(r *linkRig, one, _ []cluster.MemberID) func() {
			return refuse(r, testkit.Between(r.leader, one))
		},
		"the way to the leader is refused, and all links are reset": func(r *linkRig, one, _ []cluster.MemberID) func() {
			defer resetAll(r)
			return refuse(r, testkit.Between(one, r.leader))
		},
		"one link is refused as the other follower restarts": func(r *linkRig, one, other []cluster.MemberID) func() {
			// It is asked before it has heard the leader.
			lift := r.network.Impose(testkit.Rule{Delay: 20 * time.Millisecond, Match: testkit.Between(r.leader, other)})
			time.AfterFunc(defaultElectionTimeout/3, lift)
			r.Stop(other...)
			r.Start(other...)
			return refuse(r, testkit.Around(r.leader, one))
		},
		"one link drops packets until both ends have given it up": func(r *linkRig, one, _ []cluster.MemberID) func() {
			defer time.Sleep(11 * time.Second)
			return r.network.Impose(testkit.Rule{Drop: true, Match: testkit.Around(r.leader, one)})
		},
		"all links are reset": func(r *linkRig, _, _ []cluster.MemberID) func() {
			resetAll(r)
			return func() {}
		},
	} {
		t.Run(name, func(t *testing.T) {
			testkit.RunSimulated(t, func(t *testing.T) {
				r := startLinkRig(t)
				for i := range r.followers {
					lift := fault(r, r.followers[i:i+1], r.followers[1-i:2-i])
					time.Sleep(3 * defaultElectionTimeout)
					requireEcho(t, r.session)
					lift()
					time.Sleep(defaultElectionTimeout)
					// The next fault leaves the leader only this follower, whose dial may have yet to time out.
					r.Await("the follower is back", func() bool { return r.Nodes[r.followers[i]].Status().Ready })
					for _, node := range r.Nodes {
						require.Equal(t, r.term, node.Status().Term)
					}
					require.Equal(t, client.Leader, r.Nodes[r.leader[0]].Status().Role)
				}
			})
		})
	}
}
