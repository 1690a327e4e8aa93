package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/cluster/clustertest"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
	"github.com/lockstep-rsm/lockstep/service"
)

func TestACopyOfTheLeaderDoesNotSettleADispute(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{nodes: 2, joiners: 1})
		leader, other := r.Leader(), r.follower()
		s, id := r.Dial(), r.AddNonVoter()
		r.probes[leader].quirk.Store(1)
		r.send(s, "quirk")
		r.awaitSuspension(true)

		for _, err := range []error{
			r.change(client.PromoteMember, client.MemberChange{ID: id, NoWait: true}),
			r.change(client.ReplaceMember, client.MemberChange{ID: other, NoWait: true}),
		} {
			require.ErrorIs(t, err, client.ErrDeclined)
			require.ErrorContains(t, err, "the replicas differ")
		}

		// The operator can still choose a side.
		r.Remove(id)
		require.NoError(t, r.change(client.RemoveMember, client.MemberChange{ID: leader}))
		// Its removal also makes the other a majority, and it may learn of either first.
		if err := r.Wait(leader); !errors.Is(err, cluster.ErrDiverged) {
			require.ErrorIs(t, err, cluster.ErrRemoved)
		}
		r.expect(s, "quirk0")
		r.Add()
	})
}

// slowToJoin stays a non-voter until it is released.
type slowToJoin struct {
	versioned
	released <-chan struct{}
}

func (s *slowToJoin) OnSessionMessage(session *service.ClientSession, message []byte) {
	<-s.released
	s.versioned.OnSessionMessage(session, message)
}

func TestAVersionIsNotActivatedThatAJoiningMemberLacks(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		released, newest := make(chan struct{}), uint32(1)
		defer close(released)
		b := &builds{t: t, Cluster: clustertest.StartEach(t, func(id cluster.MemberID) service.ClusteredService {
			if id == 1 {
				return &versioned{supports: [2]uint32{1, newest}}
			}
			return &slowToJoin{versioned{supports: [2]uint32{1, 1}}, released}
		}, clustertest.Options{Nodes: 1, Simulate: true})}
		s := b.Dial()
		_, err := client.Snapshot(t.Context(), b.ClientConfig())
		require.NoError(t, err)
		b.history(s)
		b.Stop(1)
		newest = 2
		b.Restart(1)
		id := b.Reserve()
		require.NoError(t, client.AddMember(t.Context(), b.ClientConfig(), client.MemberChange{ID: id, NoWait: true}))
		b.Restart(id)
		require.Eventually(t, func() bool {
			members, err := client.Members(t.Context(), b.ClientConfig())
			return err == nil && members.Members[1].Standing == client.StandingJoining && members.Members[1].Follows
		}, time.Minute, 10*time.Millisecond)
		require.ErrorContains(t, b.activate(2), "member 2 supports application version 1, and not 2")
	})
}

func TestASlowCommandIsNotStarvedByRequestsOfAnotherKind(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{nodes: 1})
		r.Leader()
		ctx, stop := context.WithTimeout(r.ctx, 20*time.Second)
		var setting sync.WaitGroup
		defer setting.Wait()
		defer stop()
		config := r.ClientConfig()
		setting.Go(func() {
			for ctx.Err() == nil {
				_, _ = client.SetValue(ctx, config, client.Set{Name: "a"})
				time.Sleep(10 * time.Millisecond)
			}
		})
		require.ErrorContains(t, client.RemoveMember(ctx, config, client.MemberChange{ID: 1}), "the only voter")
	})
}

func TestABlankNodeTakesNoInvitationFromBeforeARecovery(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		// The node does not know where the new leader is, so it cannot be lucky and hear that first.
		var leader cluster.MemberID
		r := startRestoreRig(t, rigOptions{joiners: 1, configure: func(c *cluster.Config) {
			c.Members = slices.DeleteFunc(slices.Clone(c.Members), func(m cluster.Member) bool { return m.ID == leader })
		}})
		r.Sync()
		// The old cluster's membership is the later by position, and has an open invitation.
		path, _ := r.backup()
		id := r.Reserve()
		require.NoError(t, r.change(client.AddMember, client.MemberChange{ID: id, NoWait: true}))
		s := r.Dial()
		for range 50 {
			r.say(s, "lost")
		}
		require.NoError(t, r.change(client.AddMember, client.MemberChange{ID: 9, NoWait: true}))
		r.Sync()
		configs := r.fresh()[:2]
		for i := range configs {
			configs[i].Members = configs[i].Members[:2]
		}
		_, err := cluster.Restore(r.files(), path, cluster.RestoreOptions{Nodes: configs})
		require.NoError(t, err)
		r.Restart(1, 2)
		r.await("the new history has begun", func() bool {
			return r.Node(1).Status().History.Parent != 0 && r.Node(2).Status().History.Parent != 0
		})
		require.NoError(t, client.AddMember(r.ctx, r.via(1), client.MemberChange{ID: id, NoWait: true}))
		delete(r.dirs, 3)
		r.Restart(3)

		leader = 1
		if r.Node(2).Status().Role == client.Leader {
			leader = 2
		}
		r.Restart(id)
		require.Equal(t, r.Node(1).View().Incarnation, r.Node(id).View().Incarnation)
	})
}

func TestRestoresOfOneBackupTakeChangesAtOnceAndShareNoVersion(t *testing.T) {
	t.Parallel()
	r := startRestoreRig(t, rigOptions{realTime: true, nodes: 1})
	r.Sync()
	path, _ := r.backup()
	// A slow log widens the time between an election and the term's first batch.
	r.beforeDisk(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpFileSync || op.Kind == errorfs.OpFileSyncData {
			time.Sleep(5 * time.Millisecond)
		}
		return nil
	})
	var versions sync.Map
	for range 3 {
		_, err := cluster.Restore(r.files(), path, cluster.RestoreOptions{Nodes: r.fresh()})
		require.NoError(t, err)
		var setting sync.WaitGroup
		config := r.ClientConfig()
		for i := range 32 {
			setting.Go(func() {
				change, err := client.SetValue(r.ctx, config, client.Set{Name: fmt.Sprint("v", i)})
				if assert.NoError(t, err) {
					_, given := versions.Swap(change.Version, true)
					assert.False(t, given, "version %d is given again", change.Version)
				}
			})
		}
		r.Restart(1)
		setting.Wait()
	}
}
