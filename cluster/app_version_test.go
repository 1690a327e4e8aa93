package cluster_test

import (
	"fmt"
	"io"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/cluster/clustertest"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
	"github.com/lockstep-rsm/lockstep/service"
)

// versioned keeps a history of the version under which each message came, and answers with it.
type versioned struct {
	service.Base
	supports [2]uint32
	cluster  service.Cluster
	history  []byte
}

func (v *versioned) AppVersions() (oldest, newest uint32) { return v.supports[0], v.supports[1] }

func (v *versioned) OnStart(c service.Cluster, snapshot *service.Snapshot) (err error) {
	v.cluster = c
	if snapshot != nil {
		v.history, err = io.ReadAll(snapshot)
	}
	return err
}

func (v *versioned) OnTakeSnapshot(w io.Writer) error {
	_, err := w.Write(v.history)
	return err
}

func (v *versioned) OnAppVersionChange(from, to uint32) {
	v.history = fmt.Appendf(v.history, "(%d>%d)", from, to)
}

func (v *versioned) OnSessionMessage(s *service.ClientSession, _ []byte) {
	v.history = fmt.Append(v.history, v.cluster.AppVersion())
	s.Offer(v.history)
}

// builds is a cluster whose members each run a build of the test's choosing.
type builds struct {
	*clustertest.Cluster
	t        *testing.T
	supports sync.Map
}

func startBuilds(t *testing.T, options clustertest.Options, oldest, newest uint32) *builds {
	b := &builds{t: t}
	b.Cluster = clustertest.StartEach(t, func(id cluster.MemberID) service.ClusteredService {
		supports, _ := b.supports.LoadOrStore(id, [2]uint32{oldest, newest})
		return &versioned{supports: supports.([2]uint32)}
	}, options)
	return b
}

func (b *builds) install(id cluster.MemberID, oldest, newest uint32) error {
	b.supports.Store(id, [2]uint32{oldest, newest})
	return b.TryRestart(id)
}

func (b *builds) activate(version uint32) error {
	_, err := client.ActivateVersion(b.t.Context(), b.ClientConfig(), version)
	return err
}

func (b *builds) history(s *client.Session) string {
	replies, err := s.Call(b.t.Context(), nil)
	require.NoError(b.t, err)
	return string(replies[0])
}

func TestAVersionIsActivatedOnceEveryVoterSupportsIt(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		b := startBuilds(t, clustertest.Options{Nodes: 3, Simulate: true}, 1, 1)
		s := b.Dial()
		assert.Equal(t, "1", b.history(s))
		require.NoError(t, b.install(1, 1, 3))
		require.NoError(t, b.install(2, 1, 3))
		err := b.activate(3)
		require.ErrorIs(t, err, client.ErrDeclined)
		require.ErrorContains(t, err, "member 3 supports application version 1, and not 3")
		b.Stop(3)
		require.ErrorContains(t, b.activate(3), "member 3 votes, and cannot be asked")
		assert.Equal(t, "11", b.history(s))

		require.NoError(t, b.install(3, 1, 3))
		require.NoError(t, b.activate(3))
		require.NoError(t, b.activate(3))
		require.ErrorContains(t, b.activate(2), "version 3 is in force")
		assert.Equal(t, "11(1>3)3", b.history(s))

		b.Restart(b.Members()...)
		assert.Equal(t, "11(1>3)33", b.history(s), "the old log replays under the old rules")
		b.Sync()
		assert.EqualValues(t, 3, b.Node(1).Status().AppVersion)
	})
}

func TestABuildThatCannotRunAVersionDoesNotStart(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		b := startBuilds(t, clustertest.Options{Nodes: 1, Simulate: true}, 1, 1)
		s := b.Dial()
		b.history(s)
		snapshot := func() {
			_, err := client.Snapshot(t.Context(), b.ClientConfig())
			require.NoError(t, err)
		}
		snapshot()
		require.NoError(t, b.install(1, 1, 2))
		require.NoError(t, b.activate(2))

		err := b.install(1, 1, 1)
		require.ErrorIs(t, err, service.ErrAppVersion, "though its newest image is of version 1")
		require.ErrorContains(t, err, "run a newer build")
		err = b.install(1, 2, 3)
		require.ErrorIs(t, err, service.ErrAppVersion)
		require.ErrorContains(t, err, "take a snapshot")
		require.ErrorContains(t, b.install(1, 0, 3), "the oldest must be at least 1")

		require.NoError(t, b.install(1, 1, 2))
		snapshot()
		require.NoError(t, b.install(1, 2, 3))
		assert.Equal(t, "1(1>2)2", b.history(s))
	})
}

func TestAReplayStopsAtAVersionThatItsBuildLacks(t *testing.T) {
	t.Parallel()
	b := startBuilds(t, clustertest.Options{Nodes: 1}, 4, 5)
	s := b.Dial()
	assert.Equal(t, "5", b.history(s), "a new cluster starts at the newest version")
	dir := b.Dir(1)
	b.Stop(b.Members()...)
	_, err := cluster.Replay(t.Context(), cluster.ReplayOptions{Dir: dir}, func() service.ClusteredService { return &versioned{supports: [2]uint32{1, 4}} })
	require.ErrorIs(t, err, service.ErrAppVersion)
	b.Restart(b.Members()...)
}
