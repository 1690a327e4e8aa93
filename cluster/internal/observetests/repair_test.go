package observetests

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/cluster/internal/testrig"
	"github.com/lockstep-rsm/lockstep/internal/datadir"
	"github.com/lockstep-rsm/lockstep/internal/environment"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
	"github.com/lockstep-rsm/lockstep/service"
)

// inMemory starts three members on a simulated network and disk.
func inMemory(t *testing.T, files vfs.FS, registry prometheus.Registerer) *testrig.Rig {
	network := testkit.NewMemoryNetwork(time.Millisecond)
	t.Cleanup(network.Close)
	r := testrig.OnNetwork(t, network, "tally", "/data", 3, func(cluster.MemberID) service.ClusteredService { return newTally() })
	r.Ctx = environment.With(r.Ctx, environment.Environment{FS: files, Boot: 1, SegmentBytes: 16 << 10})
	for _, config := range r.Configs {
		config.Metrics = registry
	}
	require.NoError(t, cluster.Format(r.Ctx, r.AllConfigs()...))
	r.StartAll()
	return r
}

func leaderOf(r *testrig.Rig) cluster.MemberID {
	return r.Members()[slices.IndexFunc(r.Members(), func(id cluster.MemberID) bool { return r.Nodes[id].Status().Role == client.Leader })]
}

// damageSegments overwrites the first frame of each.
func damageSegments(t *testing.T, files vfs.FS, dir string) {
	names, err := files.List(dir)
	require.NoError(t, err)
	for _, name := range names {
		if strings.HasSuffix(name, ".seg") {
			file, err := files.OpenReadWrite(files.PathJoin(dir, name), vfs.WriteCategoryUnspecified)
			require.NoError(t, err)
			_, err = file.WriteAt([]byte("damage"), 70)
			require.NoError(t, errors.Join(err, file.Close()))
		}
	}
}

func TestALeaderThatRepairsItselfRepeatsNothingAndReportsWhenItLeadsAgain(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		files, registry := vfs.NewMem(), prometheus.NewPedanticRegistry()
		r := inMemory(t, files, registry)
		s := r.Dial(r.Clients)
		call(t, s, 5, nil)
		damaged := leaderOf(r)
		r.Stop(damaged)
		call(t, s, 3, nil)
		damageSegments(t, files, files.PathJoin(r.Configs[damaged].Dir, datadir.LogDir))

		r.Start(damaged)
		r.Await("it votes again", func() bool { s := r.Nodes[damaged].Status(); return s.Ready && s.Role == client.Follower })
		require.Equal(t, 1, r.Log.Count("repairs itself"))
		r.Await("it has the gauge", func() bool { return byMember(t, registry, "tally_messages")[damaged] == 8 })
		require.Zero(t, byMember(t, registry, "tally_calls_total")[damaged])

		_, err := client.TransferLeader(r.Ctx, r.Clients, damaged)
		require.NoError(t, err)
		call(t, s, 2, nil)
		require.InDelta(t, 2, byMember(t, registry, "tally_calls_total")[damaged], 0)
		r.Stop(r.Members()...)
		require.Empty(t, missing(t, r.Log.String(), 10))
		require.Zero(t, r.Log.Count("clashes"))
	})
}
