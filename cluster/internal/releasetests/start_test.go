package releasetests

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/cluster/internal/releasetests/ledger"
)

func TestAReleasesDirectoriesStart(t *testing.T) {
	t.Parallel()
	eachFixture(t, []string{"stopped", "killed"}, func(t *testing.T, f fixture) {
		r := newRig(t, f.Cluster, f.path(f.name))
		r.start()
		r.requireEverywhere(f.Contents, f.Quarantine)
		r.goOn(f.Record, f.Cursor, f.Gateway.Incarnation)
	})
}

func TestAReleasesFilesMakeANewCluster(t *testing.T) {
	t.Parallel()
	eachFixture(t, []string{"backup", "stopped"}, func(t *testing.T, f fixture) {
		restore, source := cluster.Recover, f.Replays[0]
		if f.name == "backup" {
			restore = cluster.Restore
		}
		// The member with the longest log is the one to recover from.
		for _, other := range f.Replays {
			if other.Last > source.Last {
				source = other
			}
		}
		r := newRig(t, "restored", t.TempDir())
		report, err := restore(r.Ctx, f.path(source.Path), cluster.RestoreOptions{Nodes: r.AllConfigs()})
		require.NoError(t, err)
		assert.Equal(t, source.Last, report.Position)
		assert.Empty(t, report.Warnings)

		r.start()
		r.requireEverywhere(f.Contents, f.Quarantine)
		history := r.Nodes[1].Status().History
		assert.Equal(t, f.Gateway.Incarnation, history.Parent)
		r.goOn(f.Record, client.Cursor{Incarnation: uint64(history.Incarnation), Number: f.Cursor.Number}, history.Incarnation)
	})
}

// requireEverywhere also checks that the timer which came due in the archive has fired, once.
func (r *rig) requireEverywhere(contents ledger.Contents, quarantine []cluster.Poison) {
	r.T.Helper()
	for id, node := range r.Nodes {
		require.Equal(r.T, contents, r.read(id))
		require.Equal(r.T, quarantine, node.Status().Quarantine)
	}
	var fired []uint64
	r.Await("the overdue timer has fired", func() bool {
		r.query(ledger.QueryFired, &fired)
		return len(fired) > 1
	})
	require.Equal(r.T, []uint64{ledger.FiredTimer, ledger.OverdueTimer}, fired)
}

// goOn takes up the release's session and cursor, and restarts twice: from the release's image with both builds' entries
// after it, and from an image of this build's.
func (r *rig) goOn(stored ledger.Record, cursor client.Cursor, incarnation client.Incarnation) {
	t, total := r.T, stored.Contents.State.Total
	gateway := r.dial(client.SessionConfig{Name: stored.Gateway.Name, ManualAcks: true, Incarnation: incarnation})
	require.Equal(t, stored.Gateway.ID, gateway.ID())
	require.Equal(t, stored.Gateway.Applied, gateway.Applied())
	require.NotEmpty(t, stored.Gateway.Unacked)
	for _, want := range stored.Gateway.Unacked {
		reply, err := gateway.Receive(r.Ctx)
		require.NoError(t, err)
		require.Equal(t, want, reply)
	}

	subscription, err := client.Subscribe(r.Ctx, r.Clients, ledger.Totals, cursor)
	require.NoError(t, err)
	defer subscription.Close()
	add := func() {
		total++
		require.Equal(t, strconv.Itoa(total), r.call(gateway, "add 1"))
		event, err := subscription.Receive(r.Ctx)
		require.NoError(t, err)
		require.Equal(t, strconv.Itoa(total), string(event.Payload))
	}
	restart := func() {
		contents := r.read(0)
		r.stop()
		for _, config := range r.Configs {
			result, err := cluster.Replay(r.Ctx, cluster.ReplayOptions{Dir: config.Dir}, ledger.New)
			require.NoError(t, err)
			require.Equal(t, contents.State, result.Service.(*ledger.Service).State)
		}
		r.start()
		r.requireEverywhere(contents, stored.Quarantine)
	}

	add()
	change, err := client.SetValue(r.Ctx, r.Clients, client.Set{Name: "band/ACME", Text: "80..120"})
	require.NoError(t, err)
	require.Greater(t, change.Version, stored.Contents.Changes[len(stored.Contents.Changes)-1].Version)
	restart()

	add()
	position, err := client.Snapshot(r.Ctx, r.Clients)
	require.NoError(t, err)
	for _, node := range r.Nodes {
		r.Await("a member has the image", func() bool { return node.Status().ImagePosition == position })
	}
	for _, node := range r.Nodes {
		require.Equal(t, r.Nodes[1].Status().ImageDigest, node.Status().ImageDigest)
	}
	restart()

	add()
	require.Equal(t, "true", r.call(gateway, "cancel %d", ledger.DistantTimer), "the timer is still pending")
	r.stop()
}
