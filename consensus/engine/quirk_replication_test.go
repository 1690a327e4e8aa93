package engine

import (
	"testing"
	"testing/synctest"
	"time"

	pb "github.com/lni/dragonboat/v4/raftpb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Dragonboat would panic at this heartbeat.
func TestAHeartbeatThatCountsOnALostEntryBansTheMember(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1, 1, 2, 3).start()
		r.receive(r.proposal(2))
		r.receive(pb.Message{Type: pb.Heartbeat, From: 2, Term: 2, Commit: r.last()})
		require.Nil(t, r.guard.ban.Load())
		r.receive(pb.Message{Type: pb.Heartbeat, From: 2, Term: 2, Commit: r.last() + 1})
		require.NotNil(t, r.guard.ban.Load())
		assert.False(t, r.guard.ban.Load().Forked)
	})
}

// Otherwise a member that only lags would be banned.
func TestAHeartbeatCommitsNoMoreThanItsReceiverHasAcked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1, 1, 2, 3).start().lead()
		first, second := r.commit("first"), r.commit("second")
		require.Zero(t, r.await(3, pb.Heartbeat).Commit)
		r.receive(r.ack(3, uint64(first)))
		r.wait(heartbeat)
		assert.EqualValues(t, first, r.await(3, pb.Heartbeat).Commit)
		assert.EqualValues(t, second, r.await(2, pb.Heartbeat).Commit)
	})
}

func TestAnEntryThatConflictsWithACommittedOneIsAckedUnlessTheEngineLooks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1, 1, 2, 3).start()
		conflicting := r.proposal(3)
		r.receive(r.proposal(2))
		r.sent(2, pb.ReplicateResp)
		r.receiveRaw(conflicting)
		ack := r.await(2, pb.ReplicateResp)
		require.True(t, !ack.Reject && ack.LogIndex == r.last())

		r.receive(conflicting)
		assert.Empty(t, r.sent(2, pb.ReplicateResp))
		require.NotNil(t, r.guard.ban.Load())
		assert.True(t, r.guard.ban.Load().Forked)
	})
}

func TestANonVoterGetsHeartbeatsWhileAReadWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1, 1, 2, 3).start().lead()
		r.addJoiner()
		position := r.commit("entry")
		r.receive(r.ack(joiner, uint64(position)))
		r.await(joiner, pb.Heartbeat)
		_, err := r.host.ReadIndex(shard, time.Minute)
		require.NoError(t, err)
		r.keepLead(electionTimeout)
		require.Empty(t, r.sent(joiner, pb.Heartbeat))

		r.Serve()
		r.keepLead(electionTimeout)
		heartbeats := r.sent(joiner, pb.Heartbeat)
		require.Len(t, heartbeats, heartbeatsPerElection)
		assert.EqualValues(t, position, heartbeats[0].Commit)
	})
}

func TestTheOnlyVotersEntryWaitsForItsSyncBeforeItLeaves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1, 1).start().lead()
		r.addJoiner()
		r.receive(pb.Message{Type: pb.HeartbeatResp, From: uint64(joiner), Term: r.term()}, r.ack(joiner, r.last()))
		r.sent(joiner, pb.Replicate)

		release := r.holdSyncs()
		r.Propose([]byte("entry"))
		r.wait(tick)
		position := r.last() + 1
		assert.Empty(t, r.sent(joiner, pb.Replicate))
		release()
		assert.Equal(t, position, r.await(joiner, pb.Replicate).Commit, "dragonboat calls it committed in the step that stores it")
	})
}
