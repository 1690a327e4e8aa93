package cluster_test

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/cluster/clustertest"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
	"github.com/lockstep-rsm/lockstep/service"
)

func TestOneReplaceBringsBackAMemberWhateverHasHappenedToIt(t *testing.T) {
	t.Parallel()
	for name, harm := range map[string]func(*damageRig, cluster.MemberID){
		"formatted again": func(r *damageRig, id cluster.MemberID) { r.wipe(id) },
		"without its log": func(r *damageRig, id cluster.MemberID) {
			r.Stop(id)
			require.NoError(r.t, r.disk.RemoveAll(filepath.Join(r.Dir(id), "log")))
		},
		"without its store": func(r *damageRig, id cluster.MemberID) {
			r.Stop(id)
			require.NoError(r.t, r.disk.RemoveAll(filepath.Join(r.Dir(id), "store")))
		},
		"diverged": func(r *damageRig, id cluster.MemberID) {
			r.awaitReady(id)
			r.probes[id].quirk.Store(1)
			r.sendQuirk(r.Dial())
			require.ErrorIs(r.t, r.Wait(id), cluster.ErrDiverged)
			r.probes[id].quirk.Store(0)
		},
	} {
		t.Run(name, func(t *testing.T) {
			testkit.RunSimulated(t, func(t *testing.T) {
				r := startDamageRig(t, rigOptions{})
				r.sayAlone("before")
				r.Sync()
				id := r.follower()
				harm(r, id)
				require.ErrorContains(t, r.startAndFail(id), fmt.Sprint("lockstep member replace ", id))
				segments := len(r.filesOf(id, ".seg"))

				r.Replace(id)
				assert.Len(t, slices.DeleteFunc(r.filesOf(id, ".seg"), func(path string) bool { return !strings.Contains(path, "replaced-") }), segments)
				r.Stop(r.others(id)[0])
				r.sayAlone("with its vote")
				r.awaitEvent("before")
			})
		})
	}
}

func TestAnEmptyNodeWaitsUntilItIsInvited(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startDamageRig(t, rigOptions{})
		r.sayAlone("before")
		id := r.follower()
		r.Stop(id)
		require.NoError(t, r.disk.RemoveAll(r.Dir(id)))
		started := r.Launch(id)
		r.await("it says what it waits for", func() bool { return r.logged(id, "this node waits for") > 0 })
		_, err := r.disk.Stat(r.Dir(id))
		require.Error(t, err, "nothing is written")

		require.NoError(t, r.change(client.ReplaceMember, client.MemberChange{ID: id}))
		require.NoError(t, started())
		r.awaitEvent("before")
	})
}

func TestAReplacementOutlivesItsCommandAndEveryLeader(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{})
		id := r.follower()
		r.Stop(id)
		for range 2 {
			require.NoError(t, r.change(client.ReplaceMember, client.MemberChange{ID: id, NoWait: true}))
			r.Restart(r.others(id)...)
		}
		r.Restart(id)
		r.await("it votes", func() bool { return r.Node(id).Status().Ready && r.Node(id).Status().Role != client.NonVoter })
		r.requireVoters(1, 2, 3)
	})
}

func TestAWithdrawnInvitationLetsNobodyIn(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startDamageRig(t, rigOptions{joiners: 1})
		id := r.Reserve()
		require.NoError(t, r.change(client.AddMember, client.MemberChange{ID: id, NoWait: true}))
		assert.Equal(t, client.StandingInvited, r.standings()[id])
		require.ErrorIs(t, r.change(client.AddMember, client.MemberChange{ID: id, NonVoter: true}), client.ErrDeclined)
		require.NoError(t, r.change(client.RemoveMember, client.MemberChange{ID: id}))
		r.Launch(id)
		r.await("it says what it waits for", func() bool { return r.logged(id, "this node waits for") > 0 })
		assert.Len(t, r.standings(), 3)
	})
}

func TestAJoinerSkipsWhatTheOthersHaveQuarantined(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		p := startPoisoned(t, 1, 2, 3)
		s := p.Dial()
		p.snapshot()
		p.send(s, "poison")
		_ = p.crashAll()
		_, err := p.quarantine(1, 2, 3)
		require.NoError(t, err)
		p.Restart(1, 2, 3)
		id := p.follower()
		p.Replace(id)
		assert.Len(t, p.Node(id).Status().Quarantine, 1)
		p.snapshot()
	})
}

func TestOnlyAnAdminChangesMembersAndAJoinerKeepsItsCertificate(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		c := clustertest.Start(t, func() service.ClusteredService { return &recorder{probe: new(probe)} }, clustertest.Options{Simulate: true, TLS: true})
		for _, do := range []memberCommand{client.AddMember, client.RemoveMember, client.PromoteMember, client.ReplaceMember} {
			require.ErrorIs(t, do(t.Context(), c.ConfigAs("trader"), client.MemberChange{ID: 2}), client.ErrDenied)
		}
		c.Replace(2)
	})
}

func TestAFounderThatTakesItselfForAloneAgainIsStopped(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startDamageRig(t, rigOptions{nodes: 1})
		r.Sync()
		alone, first := r.copyOfDisk(r.disk), r.configs[1]
		r.Add()
		r.Add()
		r.Stop(1)
		r.Leader()
		r.replace(r.Dir(1), alone, r.Dir(1))
		require.ErrorContains(t, r.startAndFail(1), copyText)

		r.configs[1] = first
		r.wipe(1)
		require.ErrorContains(t, r.startAndFail(1), wipedText)
		r.Replace(1)
	})
}

func TestANodeWithOnlyASeedJoins(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{joiners: 1, configure: func(c *cluster.Config) {
			if c.ID == 4 {
				c.ClientAddress, c.PeerAddress = c.Members[3].ClientAddress, c.Members[3].PeerAddress
				c.Seeds, c.Members = []string{c.Members[0].ClientAddress}, nil
			}
		}})
		r.Add()
		r.Stop(1)
		r.Restart(4)
		r.say(r.Dial(), "with its vote")
	})
}

func TestANewMemberThatWasFormattedByMistakeJoins(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startDamageRig(t, rigOptions{joiners: 1})
		id := r.Reserve()
		config := r.configs[1]
		config.ID, config.Dir = id, r.Dir(id)
		config.Members = append(slices.Clone(config.Members), cluster.Member{ID: id, ClientAddress: "localhost:1", PeerAddress: "localhost:2"})
		require.NoError(t, cluster.Format(rigTB{t, r.rig}.Context(), config))
		require.NoError(t, r.change(client.AddMember, client.MemberChange{ID: id, NoWait: true}))
		r.Restart(id)
		r.requireVoters(1, 2, 3, 4)
	})
}
