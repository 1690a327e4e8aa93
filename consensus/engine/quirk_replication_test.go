package engine

import (
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	pb "github.com/lni/dragonboat/v4/raftpb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/consensus/transport"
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

func TestALaggingFollowersAckBringsItsNextRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1, 1, 2, 3).start().lead()
		from := r.last()
		for range 10 {
			r.commit(strings.Repeat("x", iterateBytes/2))
		}
		// A restart empties dragonboat's own cache of entries.
		r.stop()
		r.start().lead()
		probe := r.await(3, pb.Replicate)
		r.receive(pb.Message{Type: pb.ReplicateResp, From: 3, Term: probe.Term, LogIndex: probe.LogIndex, Reject: true, Hint: from})
		ackOfRead := func() pb.Message {
			reads := r.sent(3, pb.Replicate)
			require.Len(t, reads, 1)
			return r.ack(3, reads[0].LogIndex+uint64(len(reads[0].Entries)))
		}
		r.receiveRaw(ackOfRead()) // this one ends the search for the follower's last entry, and does bring a read
		second := ackOfRead()
		r.receiveRaw(second)
		require.Empty(t, r.sent(3, pb.Replicate))

		r.receive(second)
		assert.Greater(t, ackOfRead().LogIndex, second.LogIndex)
	})
}

func TestOnlyAnAckForAllOfABacklogThatWasSentAsksForMore(t *testing.T) {
	var b backlogs
	ack := func(from, index uint64) bool { return b.wantsMore(&pb.Message{From: from, LogIndex: index}) }
	b.sent(2, 10)
	b.sent(2, 20)
	assert.False(t, ack(3, 20), "another follower")
	assert.False(t, ack(2, 10), "more is on its way")
	assert.False(t, b.wantsMore(&pb.Message{From: 2, LogIndex: 20, Reject: true}))
	assert.True(t, ack(2, 20))
	assert.False(t, ack(2, 20), "a repeat")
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

		var offered atomic.Uint64
		r.config.Transport.Attach(transport.Raft{BeforeSend: func(m *pb.Message) bool {
			raise(&offered, m.Commit)
			return r.messenger.beforeSend(m)
		}})
		synced := make(chan struct{})
		r.onDisk.Store(new(func(op errorfs.Op) error { //nolint:unparam // the signature is the injector's
			if op.Kind == errorfs.OpFileSyncData {
				<-synced
			}
			return nil
		}))
		r.Propose([]byte("entry"))
		r.wait(tick)
		assert.Equal(t, r.last()+1, offered.Load(), "dragonboat calls it committed before it is stored")
		assert.Empty(t, r.sent(joiner, pb.Replicate))
		close(synced)
		assert.Equal(t, offered.Load(), r.await(joiner, pb.Replicate).Commit)
	})
}
