package locator_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/pki"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

// launch starts a node that has yet to be invited, and returns a function that waits for the start.
func (r *rig) launch(id cluster.MemberID) (started func()) {
	var node *cluster.Node
	done := make(chan error, 1)
	go func() {
		var err error
		node, err = cluster.Start(r.ctx, *r.configs[id], newEcho)
		done <- err
	}()
	return func() {
		r.Helper()
		require.NoError(r, <-done)
		r.nodes[id] = node
	}
}

func TestAJoinerWaitsForItsSeedAndKeepsTheClustersNameAndSettings(t *testing.T) {
	t.Parallel()
	r := newRig(t, "equities", 1, false)
	founder, joiner := r.configs[1], r.configure(2)
	founder.Limits.MaxMessageBytes, founder.Limits.MaxSessions, founder.SessionTimeout = 2<<20, 77, time.Hour
	r.relocate(2)
	joiner.Cluster, joiner.Seeds, joiner.Limits.MaxSessions = "", []string{r.address(1)}, 99
	started := r.launch(2)
	r.awaitLog("no seed answers")
	r.start(1)
	require.NoError(t, client.AddMember(r.ctx, r.as(pki.Admin, 1), client.MemberChange{ID: 2}))
	started()

	// What it took outlasts a restart with its seed down.
	r.stop(2, 1)
	r.start(2, 1)
	var peers wire.PeerLocation
	require.NoError(t, client.Ask(r.ctx, r.as(pki.Admin, 2), wire.KindPeer, nil, &peers))
	assert.Equal(t, time.Hour, peers.Settings.SessionTimeout)
	assert.EqualValues(t, 99, peers.Settings.Limits.MaxSessions, "its own setting wins")

	r.await("it leads", func() bool {
		_, _ = client.TransferLeader(r.ctx, r.as(pki.Admin, 2), 2) // it is declined until the node has caught up
		return r.nodes[2].Status().Role == client.Leader
	})
	_, err := r.dial(r.as(pki.Client, 2)).Call(r.ctx, make([]byte, 1<<20+1))
	assert.NoError(t, err, "a message above the default limit")
}

func TestAStandbyThatKnowsOnlyItsPrimarysSiteJoinsUnderTLS(t *testing.T) {
	t.Parallel()
	r := newRig(t, "equities", 1, true)
	standby := r.configure(2)
	r.relocate(2)
	r.configs[1].Site, standby.Site, standby.Sites = "london", "slough", []cluster.Site{{Name: "london", Addresses: []string{r.address(1)}}}
	r.start(1)
	started := r.launch(2)
	require.NoError(t, client.AddMember(r.ctx, r.as(pki.Admin, 1), client.MemberChange{ID: 2, NonVoter: true}))
	started()
	r.await("the standby is in the view", func() bool { return r.agreed().Member(2).Site == "slough" })
	assert.False(t, r.agreed().Member(2).Voter)
	r.await("it is offered to readers", func() bool { return len(r.locate(1, wire.ServerRequest{}).Replicas) == 2 })

	r.stop(1)
	r.awaitSite(2, "it says that its primary is gone", func(s client.SiteStatus) bool { return s.Error != "" })
	r.await("it names no leader and no replica", func() bool {
		location := r.locate(2, wire.ServerRequest{})
		return location.Leader == "" && len(location.Replicas) == 0
	})
}

func TestAReplacementAtANewAddressIsFollowedAndARemovedMemberLeavesTheView(t *testing.T) {
	t.Parallel()
	r := newRig(t, "equities", 3, false)
	r.start(1, 2, 3)
	r.stop(3)
	r.relocate(3)
	r.start(3)
	r.agreed()
	r.stop(3)

	fresh := r.configure(3)
	r.relocate(3)
	fresh.Dir, fresh.Seeds = t.TempDir(), []string{r.address(1)}
	started := r.launch(3)
	require.NoError(t, client.ReplaceMember(r.ctx, r.as(pki.Admin, 1), client.MemberChange{ID: 3}))
	started()
	r.agreed()

	r.stop(2)
	require.NoError(t, client.RemoveMember(r.ctx, r.as(pki.Admin, 1), client.MemberChange{ID: 2}))
	r.await("it has left", func() bool { return len(r.agreed().Members) == 2 })
	r.await("nobody is sent to it", func() bool { return len(r.locate(3, wire.ServerRequest{}).Locators) == 2 })
}

func TestAJoinerWithoutAClustersNameDoesNotChooseBetweenTwo(t *testing.T) {
	t.Parallel()
	r, other := newRig(t, "equities", 1, false), newRig(t, "bonds", 1, false)
	r.start(1)
	other.start(1)
	joiner := r.configure(2)
	r.relocate(2)
	joiner.Cluster, joiner.Seeds = "", []string{r.address(1), other.address(1)}
	_, err := cluster.Start(r.ctx, *joiner, newEcho)
	assert.ErrorContains(t, err, "the seeds belong to the clusters")
}
