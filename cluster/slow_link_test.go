package cluster_test

import (
	"context"
	"io"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/cluster/internal/testrig"
	"github.com/lockstep-rsm/lockstep/internal/environment"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
	"github.com/lockstep-rsm/lockstep/service"
)

const (
	slowLinkImageBytes = 2_000_000
	slowLinkWriteRate  = 600_000
	slowLinkSnapshots  = "caught up from the leader's snapshot"
)

// bulky has a large image, and answers each message with one byte.
type bulky struct{ service.Base }

func (bulky) OnStart(_ service.Cluster, s *service.Snapshot) (err error) {
	if s != nil {
		_, err = io.Copy(io.Discard, s)
	}
	return err
}

func (bulky) OnSessionMessage(s *service.ClientSession, msg []byte) { s.Offer(msg[:1]) }

func (bulky) OnTakeSnapshot(w io.Writer) error {
	_, err := io.CopyN(w, rand.NewChaCha8([32]byte{}), slowLinkImageBytes)
	return err
}

// slowLinkRig is a cluster that takes steady writes. Member 3 has been away until the log was trimmed past it.
type slowLinkRig struct {
	*testrig.Rig
	network *testkit.Network
	files   vfs.FS
	// slowest is the longest that the client has waited for an answer.
	slowest atomic.Int64
}

func startSlowLinkRig(t *testing.T, linkRate int64) *slowLinkRig {
	r := &slowLinkRig{network: testkit.NewMemoryNetwork(time.Millisecond), files: vfs.NewMem()}
	t.Cleanup(r.network.Close)
	r.Rig = testrig.OnNetwork(t, r.network, "slow", t.TempDir(), 3, func(cluster.MemberID) service.ClusteredService { return bulky{} })
	env := environment.From(r.Ctx)
	env.FS, env.SegmentBytes = r.files, 256<<10
	r.Ctx = environment.With(r.Ctx, env)
	for _, c := range r.Configs {
		c.SnapshotBytes, c.PreferredLeader = 1<<20, 1
	}
	require.NoError(t, cluster.Format(r.Ctx, r.AllConfigs()...))
	r.StartAll()
	r.Await("member 1 leads", func() bool { return r.Nodes[1].Status().Role == client.Leader })
	r.Stop(3)

	session := r.Dial(r.Clients)
	ctx, stop := context.WithCancel(r.Ctx)
	var writing sync.WaitGroup
	t.Cleanup(func() { stop(); writing.Wait() })
	writing.Go(func() {
		for ticks := time.Tick(time.Second / 20); ctx.Err() == nil; <-ticks {
			start := time.Now()
			if _, err := session.Send(ctx, make([]byte, slowLinkWriteRate/20)); err == nil {
				_, _ = session.Receive(ctx) // a failure shows as a long wait
			}
			r.slowest.Store(max(r.slowest.Load(), int64(time.Since(start))))
		}
	})
	r.Await("the log is trimmed", func() bool { return r.Nodes[1].Status().FirstPosition > 20 })
	r.network.Impose(testkit.Rule{Match: r.around3(), BytesPerSecond: linkRate})
	r.Start(3)
	return r
}

func (r *slowLinkRig) around3() func(testkit.Link) bool {
	return testkit.Around([]lockstep.MemberID{1, 2}, []lockstep.MemberID{3})
}

func (r *slowLinkRig) logBytes(id cluster.MemberID) int {
	status := r.Nodes[id].Status()
	return int(status.CommitPosition-status.FirstPosition) * slowLinkWriteRate / 20
}

func (r *slowLinkRig) requireOthersUnharmed() {
	require.Less(r.T, time.Duration(r.slowest.Load()), 50*time.Millisecond, "the client's longest wait")
	require.Equal(r.T, client.Leader, r.Nodes[1].Status().Role)
}

// The link has no room for copies of the images beside the log, which would make twice the writes.
func TestAMemberCatchesUpOverALinkThatIsLittleFasterThanTheWrites(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		const linkRate = slowLinkWriteRate * 5 / 4
		r := startSlowLinkRig(t, linkRate)
		start := time.Now()
		r.Await("member 3 is fetching", func() bool { return r.Log.Count("fetching the leader's snapshot") > 0 })
		elections := r.Log.Count("this member follows a leader")
		r.Await("member 3 is ready", func() bool { return r.Nodes[3].Status().Ready })
		// It lacks an image, and at most the log between two.
		assert.Less(t, time.Since(start), 3*slowLinkImageBytes*time.Second/(linkRate-slowLinkWriteRate))

		for range 70 {
			time.Sleep(100 * time.Millisecond)
			require.True(t, r.Nodes[3].Status().Ready)
		}
		assert.Equal(t, 1, r.Log.Count(slowLinkSnapshots))
		assert.Equal(t, elections, r.Log.Count("this member follows a leader"), "it has missed heartbeats")
		assert.Less(t, r.logBytes(1), 4*slowLinkImageBytes, "the leader has let go of the log")
		assert.Greater(t, r.Nodes[3].Status().ImagePosition, r.Nodes[3].Status().CommitPosition/2, "it has taken images of its own")
		r.requireOthersUnharmed()
	})
}

// No connection lasts for the whole snapshot, and the leader has later images before that has arrived.
func TestAMemberCatchesUpOverASlowLinkThatKeepsBreaking(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startSlowLinkRig(t, 2*slowLinkWriteRate)
		for breaks := 0; !r.Nodes[3].Status().Ready; breaks++ {
			require.Less(t, breaks, 40)
			pause := 100 * time.Millisecond
			if breaks == 0 {
				pause = 6 * time.Second
			}
			time.Sleep(time.Second)
			lift := r.network.Impose(testkit.Rule{Match: r.around3(), Refuse: true})
			time.Sleep(pause)
			lift()
		}
		assert.Equal(t, 1, r.Log.Count("fetching the leader's snapshot"))
		assert.Equal(t, 1, r.Log.Count(slowLinkSnapshots))
		r.requireOthersUnharmed()
	})
}

func TestAMemberThatCannotCatchUpHoldsOnlySoMuchOfTheLeadersLog(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		const floodBytes, bound = 256 << 10, 16 << 20
		r := startSlowLinkRig(t, slowLinkWriteRate/4)
		r.Await("member 3 is fetching", func() bool { return r.Log.Count("fetching the leader's snapshot") > 0 })
		flood, first, written := r.Dial(r.Clients), r.Nodes[1].Status().FirstPosition, 0
		for ; r.Nodes[1].Status().FirstPosition == first; written += floodBytes {
			require.Less(t, written, 2*bound)
			_, err := flood.Send(r.Ctx, make([]byte, floodBytes))
			require.NoError(t, err)
			time.Sleep(25 * time.Millisecond)
		}
		assert.Greater(t, written, bound*3/4)
		r.Await("member 3 turns to a later snapshot", func() bool { return r.Log.Count("fetching the leader's snapshot") > 1 })
		names, err := r.files.List(r.Configs[3].Dir + "/images")
		require.NoError(t, err)
		assert.Equal(t, 1, strings.Count(strings.Join(names, " "), ".download"))
		r.requireOthersUnharmed()
	})
}
