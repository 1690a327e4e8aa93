package engine

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	pb "github.com/lni/dragonboat/v4/raftpb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/transport"
)

func (r *rig) commitPosition() uint64 {
	synctest.Wait()
	return uint64(r.config.Log.CommitPosition())
}

// holdSyncs keeps each sync waiting until release is called.
func (r *rig) holdSyncs() (release func()) {
	released := make(chan struct{})
	r.onDisk.Store(new(func(op errorfs.Op) error { //nolint:unparam // the signature is the injector's
		if op.Kind == errorfs.OpFileSyncData {
			<-released
		}
		return nil
	}))
	return func() { close(released) }
}

// following returns a follower of member 2, in term 2, that has committed one of its entries.
func following(t *testing.T) *rig {
	r := newRig(t, 1, 1, 2, 3).start()
	r.receive(r.proposal(2))
	require.Equal(t, r.last(), r.commitPosition())
	return r
}

// uncommitted is a proposal that leaves the commit index as it is.
func (r *rig) uncommitted(term uint64) pb.Message {
	m := r.proposal(term)
	m.Commit = r.commitPosition()
	return m
}

func stored(term, index uint64) pb.Message {
	return pb.Message{Type: transport.Stored, From: 2, Term: term, LogIndex: index}
}

func TestAFollowerCommitsWhatItAndTheLeaderHaveStored(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := following(t)
		before := r.last()
		r.receive(r.uncommitted(2))
		r.receive(r.uncommitted(2))
		assert.Equal(t, before, r.commitPosition(), "the leader may yet lose them")
		r.receive(stored(2, before+1))
		assert.Equal(t, before+1, r.commitPosition())

		release := r.holdSyncs()
		r.receive(r.uncommitted(2), stored(2, before+3))
		assert.Equal(t, before+2, r.commitPosition(), "the last is not stored here yet")
		release()
		assert.Equal(t, before+3, r.commitPosition())
	})
}

// This is figure 8 of the Raft paper: a member that has voted in a later term may have helped to elect one that lacks the entry.
func TestAnEntryThatWasStoredAfterItsTermIsNotCommittedByCounting(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := following(t)
		before, late := r.last(), r.uncommitted(2)
		late.From, late.Term = 3, 3
		r.receive(late)
		require.Equal(t, before+1, r.last())
		r.receive(stored(2, before+1))
		r.receive(stored(3, before+1))
		assert.Equal(t, before, r.commitPosition())
	})
}

func TestTheWordOfOneTermsLeaderCommitsNothingOfAnother(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := following(t)
		before := r.last()
		r.receive(stored(2, before+5))
		r.receive(r.uncommitted(3))
		require.Equal(t, before+1, r.last())
		assert.Equal(t, before, r.commitPosition())
	})
}

func TestOnlyRaftCommitsPastAChangeOfMembers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := following(t)
		before, change := r.last(), r.uncommitted(2)
		change.Entries[0] = pb.Entry{Type: pb.ConfigChangeEntry, Index: before + 1, Term: 2, Cmd: pb.MustMarshal(&pb.ConfigChange{Type: pb.RemoveNode, ReplicaID: 3})}
		r.receive(change)
		r.receive(r.uncommitted(2), stored(2, before+2))
		require.Equal(t, before+2, r.last())
		assert.Equal(t, before, r.commitPosition())
	})
}

func TestALeaderOfThreeSendsBeforeItsWriteAndAnnouncesAfterIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1, 1, 2, 3).start().lead()
		before := uint64(r.commit("first"))
		r.wait(tick)
		r.sent(2, pb.Replicate)
		r.sent(2, transport.Stored)

		release := r.holdSyncs()
		r.Propose([]byte("second"))
		require.Len(t, r.sent(2, pb.Replicate), 1)
		r.receive(r.ack(2, before+1))
		assert.Empty(t, r.sent(2, transport.Stored))
		assert.Equal(t, before, r.commitPosition(), "only one member has stored it")
		release()
		assert.Equal(t, before+1, r.await(2, transport.Stored).LogIndex)
		assert.Equal(t, before+1, r.commitPosition())
	})
}

func TestOnlyAVoterOfThreeMakesAMajorityWithTheLeader(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1, 1, 2, 3).start().lead()
		r.addJoiner()
		before := uint64(r.commit("first"))
		r.Propose([]byte("second"))
		r.receive(r.ack(joiner, r.last()))
		assert.Equal(t, before, r.commitPosition())
		r.wait(tick)
		assert.Empty(t, r.sent(joiner, transport.Stored))
	})
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1, 1, 2, 3, 5).start()
		for _, kind := range [][2]pb.MessageType{{pb.RequestPreVote, pb.RequestPreVoteResp}, {pb.RequestVote, pb.RequestVoteResp}} {
			term := r.await(2, kind[0]).Term
			r.receive(pb.Message{Type: kind[1], From: 2, Term: term}, pb.Message{Type: kind[1], From: 3, Term: term})
		}
		r.Propose([]byte("first"))
		before := r.last()
		r.receive(r.ack(2, before), r.ack(3, before))
		require.Equal(t, before, r.commitPosition())
		r.commit("second")
		r.wait(tick)
		assert.Equal(t, before, r.commitPosition())
		assert.Empty(t, r.sent(2, transport.Stored))
	})
}

// Member 2 may have committed the entry, and let its events out, while its ack was lost.
func TestAReadCoversAllThatTheLeaderHasAnnounced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1, 1, 2, 3).start().lead()
		r.commit("first")
		r.Propose([]byte("second"))
		announced := r.last()
		confirmRead := func() {
			synctest.Wait()
			beat := r.await(3, pb.Heartbeat)
			r.receive(pb.Message{Type: pb.HeartbeatResp, From: 3, Term: beat.Term, Hint: beat.Hint, HintHigh: beat.HintHigh})
		}

		r.receive(pb.Message{Type: pb.ReadIndex, From: 3, Hint: 7})
		confirmRead()
		assert.Equal(t, announced, r.await(3, pb.ReadIndexResp).LogIndex)

		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		read := make(chan lockstep.Position, 1)
		go func() {
			position, _ := r.ReadPosition(ctx, time.Minute)
			read <- position
		}()
		confirmRead()
		require.Empty(t, read)
		r.receive(r.ack(3, announced))
		r.wait(time.Millisecond)
		confirmRead()
		assert.EqualValues(t, announced, <-read)
	})
}

func TestAReadGivesUpOnAnEntryThatNoFollowerStores(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1, 1, 2, 3).start().lead()
		r.commit("first")
		r.Propose([]byte("second"))
		synctest.Wait()
		read := make(chan error, 1)
		go func() {
			_, err := r.ReadPosition(t.Context(), electionTimeout)
			read <- err
		}()
		asked := 0
		for range 3 * electionTimeout / time.Millisecond {
			for _, beat := range r.sent(3, pb.Heartbeat) {
				asked++
				r.receive(pb.Message{Type: pb.HeartbeatResp, From: 3, Term: beat.Term, Hint: beat.Hint, HintHigh: beat.HintHigh})
			}
			r.wait(time.Millisecond)
		}
		require.Len(t, read, 1)
		require.ErrorIs(t, <-read, errNoReadIndex)
		assert.Less(t, asked, 50)
	})
}
