package monitortests

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/environment"
)

func (r *rig) requireLiveAndNotReady(id cluster.MemberID) {
	r.T.Helper()
	require.Equal(r.T, http.StatusOK, r.get(id, "livez").status, "livez")
	require.Equal(r.T, http.StatusServiceUnavailable, r.get(id, "readyz").status, "readyz")
}

func (r *rig) awaitStatus(id cluster.MemberID, path string, status int) {
	r.T.Helper()
	r.Await(path+" changes", func() bool { return r.get(id, path).status == status })
}

func TestAFollowerThatFallsBehindInItsLeadersTermIsLiveAndNotReady(t *testing.T) {
	t.Parallel()
	r := newRig(t, cluster.Init, 3)
	for i := range r.Configs {
		r.Configs[i].ElectionTimeout = time.Second // so that a busy machine is unlikely to change the term for it
	}
	leader, follower := r.start().roles()
	s := r.Dial(r.Clients)
	release := r.hold(follower)
	r.call(s, "one", "two")
	committed := r.Nodes[leader].Status().CommitPosition
	r.Await("the follower knows that it is far behind", func() bool { return r.scrape(follower)["lockstep_lag_seconds"] > 5 })
	require.False(t, r.Nodes[follower].Status().Ready)
	r.requireLiveAndNotReady(follower)
	require.Positive(t, r.scrape(follower)["lockstep_lag_bytes"])
	r.awaitPage(follower, "has a service that is behind.")
	r.awaitStatus(leader, "readyz", http.StatusOK)

	release()
	r.awaitStatus(follower, "readyz", http.StatusOK)
	require.GreaterOrEqual(t, r.Nodes[follower].Status().AppliedPosition, committed)
}

func TestANodeThatIsCutOffIsNotReadyThoughItHasAppliedAllThatItKnows(t *testing.T) {
	t.Parallel()
	r := newRig(t, cluster.Init, 3).start()
	require.NoError(t, r.Nodes[2].Close())
	require.NoError(t, r.Nodes[3].Close())
	r.Await("the node is not ready, with nothing to apply", func() bool {
		m := r.scrape(1)
		return m["lockstep_lag_seconds"] > 1 && m["lockstep_has_leader"] == 0 && m["lockstep_lag_bytes"] == 0
	})
	r.requireLiveAndNotReady(1)
	page := r.get(1, "").body
	require.Contains(t, page, "<h1>Not taking messages: members 2 and 3 do not answer, which leaves no majority.")

	require.NoError(t, r.TryStart(2))
	r.awaitStatus(1, "readyz", http.StatusOK)
}

func TestANodeAnswersWhileItOpensItsLogAndWhileItsServiceStarts(t *testing.T) {
	t.Parallel()
	r := newRig(t, cluster.Init, 1)
	opening, opened := make(chan struct{}), make(chan struct{})
	reach, open := sync.OnceFunc(func() { close(opening) }), sync.OnceFunc(func() { close(opened) })
	env := environment.From(r.Ctx)
	env.FS = errorfs.Wrap(env.FS, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if strings.HasSuffix(op.Path, ".seg") {
			reach()
			<-opened
		}
		return nil
	}))
	r.Ctx = environment.With(r.Ctx, env)
	var starting sync.WaitGroup
	release := r.hold(1)
	defer starting.Wait()
	defer release()
	defer open()
	starting.Go(func() { assert.NoError(t, r.TryStart(1)) })

	<-opening
	r.requireLiveAndNotReady(1)
	require.Contains(t, r.get(1, "").body, "This node is starting")
	require.Equal(t, map[string]float64{"lockstep_ready": 0}, r.scrape(1))
	require.Equal(t, cluster.RunStarting, r.describe(1).State)

	open()
	r.Await("the module runs", func() bool { return r.scrape(1)["lockstep_has_leader"] == 1 })
	r.requireLiveAndNotReady(1)
	release()
	r.awaitStatus(1, "readyz", http.StatusOK)
}

func TestANodeThatWaitsToBeInvitedIsLiveAndIsThenShownAsANonVoter(t *testing.T) {
	t.Parallel()
	r := newRig(t, cluster.Init, 3)
	require.NoError(t, r.TryStart(1))
	require.NoError(t, r.TryStart(2))
	require.NoError(t, client.RemoveMember(r.Ctx, r.Clients, client.MemberChange{ID: 3}))
	r.Configs[3].Dir = t.TempDir()
	ctx, giveUp := context.WithCancel(r.Ctx)
	var starting sync.WaitGroup
	defer starting.Wait()
	defer giveUp()
	r.Ctx = ctx
	starting.Go(func() { assert.NoError(t, r.TryStart(3)) })
	r.Await("the node says what it waits for", func() bool {
		conn, err := net.Dial("tcp", r.Configs[3].HTTPAddress)
		return err == nil && conn.Close() == nil && strings.Contains(r.get(3, "").body, "lockstep member add 3")
	})
	r.requireLiveAndNotReady(3)

	require.NoError(t, client.AddMember(r.Ctx, r.Clients, client.MemberChange{ID: 3, NonVoter: true}))
	starting.Wait()
	r.awaitStatus(3, "readyz", http.StatusOK)
	r.Await("both ends show a non-voter", func() bool {
		m := r.scrape(3)
		return m["lockstep_members"] == 3 && m["lockstep_voters"] == 2 && strings.Contains(r.get(1, "").body, ">non-voter<")
	})
	require.Equal(t, r.Clients.Cluster, r.describe(3).Cluster)

	// A non-voter never stands for election, so it goes on believing in its leader.
	require.NoError(t, r.Nodes[1].Close())
	require.NoError(t, r.Nodes[2].Close())
	r.awaitStatus(3, "readyz", http.StatusServiceUnavailable)
}

func TestAJoinerWithOnlyASeedIsLiveWhileThatIsDownAndLabelsItsMetricsWithTheCluster(t *testing.T) {
	t.Parallel()
	r := newRig(t, cluster.Init, 3)
	joiner := r.Configs[3]
	own, seed := joiner.Members[2], joiner.Members[0]
	joiner.Cluster, joiner.Members, joiner.Dir, joiner.Seeds = "", nil, t.TempDir(), []string{seed.ClientAddress}
	joiner.ClientAddress, joiner.PeerAddress = own.ClientAddress, own.PeerAddress
	ctx, giveUp := context.WithCancel(r.Ctx)
	var starting sync.WaitGroup
	defer starting.Wait()
	defer giveUp()
	r.Ctx = ctx
	starting.Go(func() { assert.NoError(t, r.TryStart(3)) })
	r.Await("its port is open", func() bool {
		conn, err := net.Dial("tcp", joiner.HTTPAddress)
		return err == nil && conn.Close() == nil
	})
	r.requireLiveAndNotReady(3)

	require.NoError(t, r.TryStart(1))
	require.NoError(t, r.TryStart(2))
	require.NoError(t, client.RemoveMember(r.Ctx, r.Clients, client.MemberChange{ID: 3}))
	require.NoError(t, client.AddMember(r.Ctx, r.Clients, client.MemberChange{ID: 3, NonVoter: true}))
	starting.Wait()
	require.Contains(t, r.get(3, "metrics").body, `lockstep_ready{cluster="`+r.Clients.Cluster+`",member="3"}`)
}

// stuckLog is a pipe that nobody reads, from the line with some text on.
type stuckLog struct {
	text  string
	until context.Context
}

func (l stuckLog) Write(line []byte) (int, error) {
	if strings.Contains(string(line), l.text) {
		<-l.until.Done()
	}
	return len(line), nil
}

func TestANodeWhoseLogIsStuckStaysLiveAndServes(t *testing.T) {
	t.Parallel()
	r := newRig(t, cluster.Init, 2)
	stuck, release := context.WithCancel(r.Ctx)
	defer release()
	r.Configs[1].Logger = slog.New(slog.NewTextHandler(stuckLog{"leader=", stuck}, nil))
	require.NoError(t, r.TryStart(1))
	r.awaitStatus(1, "livez", http.StatusOK)
	require.NoError(t, r.TryStart(2))
	r.awaitPage(1, "leader=") // it does not need the log
	r.call(r.Dial(r.Clients), "one")
	r.awaitStatus(1, "readyz", http.StatusOK)
	require.Equal(t, http.StatusOK, r.get(1, "livez").status)
}

func TestAPortThatIsTakenFailsTheStartAndIsNamed(t *testing.T) {
	t.Parallel()
	r := newRig(t, cluster.Init, 1)
	taken, err := net.Listen("tcp", r.Configs[1].HTTPAddress)
	require.NoError(t, err)
	require.ErrorContains(t, r.TryStart(1), "http_address: listen tcp "+r.Configs[1].HTTPAddress)
	require.NoError(t, taken.Close())
	r.start()
}
