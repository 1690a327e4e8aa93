package cluster_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"slices"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
)

type memberCommand func(context.Context, client.Config, client.MemberChange) error

func (r *rig) change(do memberCommand, change client.MemberChange) error {
	return do(r.ctx, r.ClientConfig(), change)
}

func (r *rig) standings() map[cluster.MemberID]client.Standing {
	r.t.Helper()
	members, err := client.Members(r.ctx, r.ClientConfig())
	require.NoError(r.t, err)
	standings := map[cluster.MemberID]client.Standing{}
	for _, m := range members.Members {
		standings[m.ID] = m.Standing
	}
	return standings
}

func (r *rig) requireVoters(want ...cluster.MemberID) {
	r.t.Helper()
	for _, id := range r.Running() {
		r.await(fmt.Sprint("member ", id, " has the voters ", want), func() bool { return slices.Equal(want, r.Node(id).Voters()) })
	}
}

func TestEveryMemberIsReplacedInTurnUnderLoad(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{configure: func(c *cluster.Config) { c.SnapshotBytes = 64 << 10 }})
		r.say(r.Dial(), "publish s 50 100")
		r.snapshot()
		l, first := r.startLoad(), r.Leader()
		for _, id := range append([]cluster.MemberID{first}, r.others(first)...) {
			r.Replace(id)
			l.advance()
			fromImage, _ := r.probes[id].sinceStart()
			assert.True(t, fromImage)
		}
		l.finish()

		r.Restart(r.Members()...)
		r.requireVoters(1, 2, 3)
		r.Stop(r.Leader())
		r.say(r.Dial(), "by two that were promoted before their restart")
		r.expectEvents(r.subscribe(r.ClientConfig(), client.Cursor{}), 1, 50)
		r.snapshot()
	})
}

func TestAClusterOfOneGrowsAndShrinks(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{nodes: 1})
		s := r.Dial()
		r.say(s, "alone")
		require.ErrorContains(t, r.change(client.RemoveMember, client.MemberChange{ID: 1}), "the only voter")
		require.ErrorIs(t, r.change(client.ReplaceMember, client.MemberChange{ID: 1}), client.ErrDeclined)

		r.Add()
		fromImage, _ := r.probes[2].sinceStart()
		assert.True(t, fromImage, "an image is taken for the first joiner")
		r.Add()
		r.requireVoters(1, 2, 3)
		r.Remove(1)
		r.Remove(r.Leader())
		r.Restart(r.Members()...)
		r.say(r.Dial(), "alone again")
		r.awaitEvent("alone")
	})
}

func TestAJoinerVotesOnlyOnceItsServiceHasCaughtUpWhoeverLeadsByThen(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{joiners: 1})
		s := r.Dial()
		r.snapshot()
		r.say(s, "after the image")
		id := r.Reserve()
		hung := r.hang(id)
		started := r.Launch(id)
		require.NoError(t, r.change(client.AddMember, client.MemberChange{ID: id, NoWait: true}))
		require.NoError(t, started())
		r.await("its service hangs", hung.reached.Load)

		r.Restart(r.Leader())
		r.say(s, "it holds nobody back")
		assert.Equal(t, client.StandingJoining, r.standings()[id])
		assert.Equal(t, client.NonVoter, r.Node(id).Status().Role)
		hung.open()
		r.requireVoters(1, 2, 3, 4)
		require.NoError(t, r.change(client.AddMember, client.MemberChange{ID: id}), "it can be repeated")
	})
}

func TestAChangeThatWouldLoseTheQuorumIsDeclined(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{joiners: 1})
		leader := r.Leader()
		down, up := r.others(leader)[0], r.others(leader)[1]
		r.Stop(down)
		for _, err := range []error{
			r.change(client.RemoveMember, client.MemberChange{ID: up}),
			r.change(client.ReplaceMember, client.MemberChange{ID: leader}),
		} {
			require.ErrorIs(t, err, client.ErrDeclined)
			require.ErrorContains(t, err, fmt.Sprintf("members [%d] are unreachable or behind", down))
		}
		for _, do := range []memberCommand{client.RemoveMember, client.ReplaceMember, client.PromoteMember} {
			require.ErrorContains(t, r.change(do, client.MemberChange{ID: 7}), "there is no member 7")
		}
		r.requireVoters(1, 2, 3)

		with := r.Reserve()
		started := r.Launch(with)
		for range 2 {
			require.NoError(t, r.change(client.ReplaceMember, client.MemberChange{ID: down, With: with}))
		}
		require.NoError(t, started())
		r.requireVoters(min(leader, up), max(leader, up), with)
		require.ErrorIs(t, (&damageRig{rig: r}).startAndFail(down), cluster.ErrRemoved, "it has never seen its removal in the log")
	})
}

func TestANonVoterServesReadersAndCountsForNothing(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{joiners: 1})
		s := r.Dial()
		r.say(s, "publish s 20 10")
		id := r.AddNonVoter()
		r.Replace(id)
		assert.Equal(t, client.StandingNonVoter, r.standings()[id])
		r.await("it has the streams' past", func() bool { return r.Node(id).Status().StreamHoles == 0 })
		_, err := client.TransferLeader(r.ctx, r.ClientConfig(), id)
		require.ErrorIs(t, err, client.ErrDeclined)

		r.Stop(1, 2, 3)
		r.expectEvents(r.subscribe(r.via(id), client.Cursor{}), 1, 20)
		r.Restart(1, 2)
		r.Stop(id)
		r.say(s, "publish s 1 10")
		require.ErrorContains(t, r.change(client.PromoteMember, client.MemberChange{ID: id}), "cannot be reached")
		r.Restart(id)
		answer, err := r.reader(r.via(id)).Query(r.ctx, []byte("s"))
		require.NoError(t, err)
		assert.Equal(t, "21", string(answer.Payload))

		require.NoError(t, r.change(client.PromoteMember, client.MemberChange{ID: id}))
		r.requireVoters(1, 2, 3, 4)
	})
}

func TestANonVoterHearsOfNothingBeforeTheOnlyVoterHasSyncedIt(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{nodes: 1})
		id, s := r.AddNonVoter(), r.Dial()
		r.Sync()
		slow := r.newGate()
		r.beforeDisk(func(op errorfs.Op) error {
			if op.Kind == errorfs.OpFileSyncData && r.inDir(op.Path, 1, "log") && r.writtenTo(op.Path, "not yet durable") {
				slow.pass()
			}
			return nil
		})
		r.send(s, "not yet durable")
		r.await("the sync is held up", slow.reached.Load)
		require.Never(t, func() bool { return slices.Contains(r.probes[id].journal(), "not yet durable") }, 300*time.Millisecond, 2*time.Millisecond)
		slow.open()
		r.awaitEvent("not yet durable")
	})
}

func (r *rig) writtenTo(path, text string) bool {
	file, err := r.disk.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	content, _ := io.ReadAll(file)
	return bytes.Contains(content, []byte(text))
}

func TestAMemberThatWasAwayMeetsOnlyPeersThatItHasNeverHeardOf(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{joiners: 2})
		r.Sync()
		r.Stop(3)
		r.Add()
		r.Add()
		r.Remove(1)
		r.Remove(2)

		r.Restart(3)
		r.requireVoters(3, 4, 5)
		r.Stop(4)
		r.say(r.Dial(), "with its vote")
		r.snapshot()
	})
}

func TestAMemberThatIsRemovedWhileCutOffStopsOnceItIsBack(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{joiners: 1})
		id := r.AddNonVoter()
		r.Partition(id)
		for range 2 {
			require.NoError(t, r.change(client.RemoveMember, client.MemberChange{ID: id}))
		}
		r.Heal()
		err := r.Wait(id)
		require.ErrorIs(t, err, cluster.ErrRemoved)
		require.ErrorContains(t, err, "lockstep member add 4")

		require.NoError(t, r.change(client.AddMember, client.MemberChange{ID: id, NoWait: true}))
		r.Restart(id)
		r.requireVoters(1, 2, 3, 4)
	})
}
