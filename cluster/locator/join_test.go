package locator_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/pki"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

// launch starts a node that has yet to be invited, and returns a function that waits for the start.
func (r *rig) launch(id cluster.MemberID) (started func()) {
	done := make(chan error, 1)
	go func() { done <- r.TryStart(id) }()
	return func() {
		r.T.Helper()
		require.NoError(r.T, <-done)
	}
}

func TestAJoinerWaitsForItsSeedAndKeepsTheClustersNameAndSettings(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := newRig(t, 1, false)
		founder, joiner := r.Configs[1], r.configure(2)
		founder.Limits.MaxMessageBytes, founder.Limits.MaxSessions, founder.SessionTimeout = 2<<20, 77, time.Hour
		r.relocate(2)
		joiner.Cluster, joiner.Seeds, joiner.Limits.MaxSessions = "", []string{r.address(1)}, 99
		started := r.launch(2)
		r.awaitLog("no seed answers")
		r.Start(1)
		require.NoError(t, client.AddMember(r.Ctx, r.as(pki.Admin, 1), client.MemberChange{ID: 2}))
		started()

		// What it took outlasts a restart with its seed down.
		r.Stop(2, 1)
		r.Start(2, 1)
		var peers wire.PeerLocation
		require.NoError(t, client.Ask(r.Ctx, r.as(pki.Admin, 2), wire.KindPeer, nil, &peers))
		assert.Equal(t, time.Hour, peers.Settings.SessionTimeout)
		assert.EqualValues(t, 99, peers.Settings.Limits.MaxSessions, "its own setting wins")

		r.Await("it leads", func() bool {
			_, _ = client.TransferLeader(r.Ctx, r.as(pki.Admin, 2), 2) // it is declined until the node has caught up
			return r.Nodes[2].Status().Role == client.Leader
		})
		_, err := r.Dial(r.as(pki.Client, 2)).Call(r.Ctx, make([]byte, 1<<20+1))
		assert.NoError(t, err, "a message above the default limit")
	})
}

func TestAStandbyThatKnowsOnlyItsPrimarysSiteJoinsUnderTLS(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := newRig(t, 1, true)
		standby := r.configure(2)
		r.relocate(2)
		r.Configs[1].Site, standby.Site, standby.Sites = "london", "slough", []cluster.Site{{Name: "london", Addresses: []string{r.address(1)}}}
		r.Start(1)
		started := r.launch(2)
		require.NoError(t, client.AddMember(r.Ctx, r.as(pki.Admin, 1), client.MemberChange{ID: 2, NonVoter: true}))
		started()
		r.Await("the standby is in the view", func() bool { return r.agreed().Member(2).Site == "slough" })
		assert.False(t, r.agreed().Member(2).Voter)
		r.Await("it is offered to readers", func() bool { return len(r.locate(1, wire.ServerRequest{}).Replicas) == 2 })

		r.Stop(1)
		r.awaitSite(2, "it says that its primary is gone", func(s client.SiteStatus) bool { return s.Error != "" })
		r.Await("it names no leader and no replica", func() bool {
			location := r.locate(2, wire.ServerRequest{})
			return location.Leader == "" && len(location.Replicas) == 0
		})
	})
}

func TestAReplacementAtANewAddressIsFollowedAndARemovedMemberLeavesTheView(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := newRig(t, 3, false)
		r.Start(1, 2, 3)
		r.Stop(3)
		r.relocate(3)
		r.Start(3)
		r.agreed()
		r.Stop(3)

		fresh := r.configure(3)
		r.relocate(3)
		fresh.Dir, fresh.Seeds = t.TempDir(), []string{r.address(1)}
		started := r.launch(3)
		require.NoError(t, client.ReplaceMember(r.Ctx, r.as(pki.Admin, 1), client.MemberChange{ID: 3}))
		started()
		r.agreed()

		r.Stop(2)
		require.NoError(t, client.RemoveMember(r.Ctx, r.as(pki.Admin, 1), client.MemberChange{ID: 2}))
		r.Await("it has left", func() bool { return len(r.agreed().Members) == 2 })
		r.Await("nobody is sent to it", func() bool { return len(r.locate(3, wire.ServerRequest{}).Locators) == 2 })
	})
}

func TestAJoinerWithoutAClustersNameDoesNotChooseBetweenTwo(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := newRig(t, 1, false)
		other := r.another("bonds", false)
		r.Start(1)
		other.Start(1)
		joiner := r.configure(2)
		r.relocate(2)
		joiner.Cluster, joiner.Seeds = "", []string{r.address(1), other.address(1)}
		assert.ErrorContains(t, r.TryStart(2), "the seeds belong to the clusters")
	})
}
