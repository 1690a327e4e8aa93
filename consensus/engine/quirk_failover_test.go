package engine

import (
	"testing"
	"testing/synctest"
	"time"

	pb "github.com/lni/dragonboat/v4/raftpb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/members"
)

func TestOnlyATimeoutNowStartsAnElectionThatALeadersFollowersJoin(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		candidate, voter := newRig(t, 1, 1, 2, 3).start(), newRig(t, 3, 1, 2, 3).start()
		candidate.receive(candidate.proposal(2))
		voter.receive(voter.proposal(2))
		candidate.Succeed(candidate.LastHeard())
		request := candidate.await(3, pb.RequestVote)
		require.Empty(t, candidate.sent(3, pb.RequestPreVote))

		ordinary := request
		ordinary.Hint = 0
		voter.receive(ordinary)
		voter.wait(tick)
		require.Empty(t, voter.sent(1, pb.RequestVoteResp))
		voter.receive(request)
		assert.False(t, voter.await(1, pb.RequestVoteResp).Reject)
	})
}

func TestATimeoutNowOfAnEarlierTermStartsNoElection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1, 1, 2, 3).start()
		r.receive(r.proposal(2))
		old := r.LastHeard()
		r.receive(r.proposal(3))
		r.Succeed(old)
		r.wait(electionTimeout / 2)
		assert.Empty(t, r.sent(3, pb.RequestVote))
		assert.EqualValues(t, 3, r.term())
	})
}

func TestAMemberVotesByEntriesThatItHasYetToStore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1, 1, 2, 3).start()
		r.receive(r.proposal(2))
		stored, next := r.last(), r.proposal(2)
		beyondAGap := r.proposal(2)
		beyondAGap.LogIndex, beyondAGap.Entries[0].Index = stored+5, stored+6
		release := r.holdSyncs()
		r.receive(next, beyondAGap, pb.Message{Type: pb.RequestVote, From: 3, Hint: 3, Term: 3, LogIndex: stored, LogTerm: 2})
		require.Equal(t, stored, r.last())
		time.AfterFunc(tick, release)
		end, err := r.AwaitLogEnd(t.Context())
		require.NoError(t, err)
		assert.Equal(t, members.Point{Term: 2, Position: lockstep.Position(stored + 1)}, end)
		assert.True(t, r.await(3, pb.RequestVoteResp).Reject)
	})
}

func TestEntriesThatRaftDropsDoNotHoldUpTheLogsEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1, 1, 2, 3).start()
		r.receive(r.proposal(3))
		deposed, mismatched := r.proposal(2), r.proposal(3)
		mismatched.LogTerm, mismatched.Commit = 2, 0
		r.receive(r.uncommitted(3))
		mismatched.LogIndex++
		mismatched.Entries[0].Index++
		deposed.LogIndex++
		deposed.Entries[0].Index++
		for _, c := range []struct {
			dropped pb.Message
			wait    time.Duration
		}{{deposed, 0}, {mismatched, electionTimeout / 5}} {
			r.receive(c.dropped)
			begun := time.Now()
			end, err := r.AwaitLogEnd(t.Context())
			require.NoError(t, err)
			assert.EqualValues(t, r.last(), end.Position)
			assert.LessOrEqual(t, time.Since(begun), c.wait)
		}
	})
}
