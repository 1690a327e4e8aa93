package securitytests

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/pki"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

func (v *venue) filesOf(id cluster.MemberID) cluster.TLS {
	return pki.FilesIn(v.certsDir(), pki.MemberIdentity(v.ClientConfig().Cluster, id))
}

// locateAs asks one member's locator, with another's certificate.
func (v *venue) locateAs(holder cluster.MemberID, address string) error {
	config := v.ClientConfig()
	config.TLS, config.Addresses, config.Shared, config.ReconnectTimeout = v.filesOf(holder), []string{address}, nil, time.Second
	return client.Ask(v.t.Context(), config, wire.KindPeer, nil, new(wire.PeerLocation))
}

func (v *venue) invite(id cluster.MemberID) {
	require.NoError(v.t, client.AddMember(v.t.Context(), v.ClientConfig(), client.MemberChange{ID: id, NoWait: true}))
}

func TestARemovedMembersCertificateIsRefusedUntilItIsInvitedAgain(t *testing.T) {
	inVenue(t, 4, nil, func(t *testing.T, v *venue) {
		addresses := v.ClientConfig().Addresses
		require.NoError(t, v.locateAs(4, addresses[0]))
		v.Partition(4)
		v.Leader()
		require.NoError(t, client.RemoveMember(t.Context(), v.ClientConfig(), client.MemberChange{ID: 4}))
		v.Heal()
		require.ErrorIs(t, v.Wait(4), cluster.ErrRemoved, "it has missed its removal, and is still told")

		_, err := client.Snapshot(t.Context(), v.ClientConfig())
		require.NoError(t, err)
		v.Restart(1)
		v.Add()
		for i, address := range v.ClientConfig().Addresses {
			if i != 3 {
				err := v.locateAs(4, address)
				require.ErrorIs(t, err, client.ErrDenied)
				assert.ErrorContains(t, err, "member 4 has been removed")
			}
		}

		v.invite(4)
		v.Restart(4)
		require.NoError(t, client.AddMember(t.Context(), v.ClientConfig(), client.MemberChange{ID: 4}))
		assert.NoError(t, v.locateAs(4, addresses[0]))
	})
}

func TestAMemberThatMissedAnIdsReturnFollowsItAsLeader(t *testing.T) {
	inVenue(t, 4, nil, func(t *testing.T, v *venue) {
		require.NoError(t, client.RemoveMember(t.Context(), v.ClientConfig(), client.MemberChange{ID: 4}))
		require.ErrorIs(t, v.Wait(4), cluster.ErrRemoved)
		v.Sync()
		time.Sleep(time.Second)
		v.Stop(1)
		v.Leader()
		v.invite(4)
		v.Restart(4)
		require.NoError(t, client.AddMember(t.Context(), v.ClientConfig(), client.MemberChange{ID: 4}))
		_, err := client.TransferLeader(t.Context(), v.ClientConfig(), 4)
		require.NoError(t, err)

		v.Restart(1)
		v.Sync()
		assert.Equal(t, cluster.MemberID(4), v.Leader())
	})
}

func TestARevokedMemberIsCutOffUntilItHasANewKey(t *testing.T) {
	inVenue(t, 3, nil, func(t *testing.T, v *venue) {
		s, leaked := v.Dial(), v.Leader()
		files, own := v.filesOf(leaked), read(t, v.accessFile(leaked))
		v.revoke(files.CertFile)
		write(t, v.accessFile(leaked), own) // whoever has its key does not revoke it
		time.Sleep(promised)
		applied := v.Node(leaked).Status().AppliedPosition
		call(t, s, "buy")
		require.NotEqual(t, leaked, v.Leader())
		time.Sleep(time.Second)
		assert.Equal(t, applied, v.Node(leaked).Status().AppliedPosition)
		for _, line := range []string{"cut a connection with member", "refused a peer", "cannot connect to member"} {
			assert.Positive(t, v.log.Count(line, "is revoked"), line)
		}
		assert.ErrorContains(t, v.locateAs(leaked, v.ClientConfig().Addresses[v.Leader()-1]), "is revoked")

		require.NoError(t, os.Remove(files.CertFile))
		require.NoError(t, os.Remove(files.KeyFile))
		issue(t, v.certsDir(), pki.MemberIdentity(v.ClientConfig().Cluster, leaked), time.Hour)
		v.Sync()
		assert.Greater(t, v.Node(leaked).Status().AppliedPosition, applied)
	})
}

func TestANodeWithARemovedIdAndOnlySeedsWaitsForItsInvitation(t *testing.T) {
	var seeds []string
	bySeeds := func(c *cluster.Config) {
		if seeds != nil && c.ID == 3 {
			c.ClientAddress, c.PeerAddress = c.Members[2].ClientAddress, c.Members[2].PeerAddress
			c.Members, c.Seeds, c.Dir = nil, seeds, c.Dir+"-new"
		}
	}
	inVenue(t, 3, bySeeds, func(t *testing.T, v *venue) {
		require.NoError(t, client.RemoveMember(t.Context(), v.ClientConfig(), client.MemberChange{ID: 3}))
		require.ErrorIs(t, v.Wait(3), cluster.ErrRemoved)
		v.Sync()
		seeds = v.ClientConfig().Addresses[:2]
		started := v.Launch(3)
		awaitWarning(t, &v.log, "member 3 has been removed", nil)
		v.invite(3)
		require.NoError(t, started())
	})
}

// The removed node is cut off, so it runs on, and would answer.
func TestAMemberThatStartsDoesNotAskARemovedOne(t *testing.T) {
	inVenue(t, 4, nil, func(t *testing.T, v *venue) {
		v.Partition(4)
		v.Leader()
		require.NoError(t, client.RemoveMember(t.Context(), v.ClientConfig(), client.MemberChange{ID: 4}))
		time.Sleep(time.Second)
		v.Stop(1, 2, 3)
		v.Heal()
		refusals := func() int { return v.log.Count("cannot connect to member 4", "has been removed") }
		before := refusals()
		v.Restart(1)
		assert.Greater(t, refusals(), before)
		assert.ErrorIs(t, v.Wait(4), cluster.ErrRemoved)
	})
}
