package engine

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	pb "github.com/lni/dragonboat/v4/raftpb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/members"
)

func TestATimeoutNowIsRepeatedUntilTheMemberStandsOrItIsTooLate(t *testing.T) {
	db := openDB(t, nil)
	db.save(pb.Update{State: pb.State{Term: 4}})
	// Dragonboat heeds one of the copies, or with 0 none.
	copies := func(heeded int) (delivered int) {
		synctest.Test(t, func(t *testing.T) {
			g := &messenger{log: db.log, electionTimeout: 100 * timeoutNowInterval, ctx: t.Context()}
			order, start := pb.Message{Type: pb.TimeoutNow, ShardID: shard, Term: 4}, time.Now()
			g.deliver = func(batch pb.MessageBatch) {
				assert.Equal(t, []pb.Message{order}, batch.Requests)
				delivered++
				if delivered == heeded {
					db.save(pb.Update{State: pb.State{Term: 5, Vote: 1}})
				}
			}
			g.repeatTimeoutNow(order)
			g.running.Wait()
			assert.Less(t, time.Since(start), g.electionTimeout, "the leader has given the transfer up")
		})
		return delivered
	}
	assert.Equal(t, 53, copies(0), "four in the first interval, and then one in each")
	assert.Equal(t, 3, copies(3))
}

func TestATimeoutNowThatFindsAnUnappliedEntryWorksOnlyIfItIsRepeated(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1, 1, 2, 3).start()
		order := pb.Message{Type: pb.TimeoutNow, From: 2, Term: 2}
		r.receiveRaw(r.proposal(2), order)
		r.wait(electionTimeout / 2)
		require.Empty(t, r.sent(3, pb.RequestVote))

		r.receive(r.proposal(2), order)
		r.wait(2 * timeoutNowInterval)
		assert.Len(t, r.sent(3, pb.RequestVote), 1)
	})
}

// This is why the state machine only moves the commit position, and why an Observer may not block.
func TestAFollowerThatIsSlowToApplySitsOutElections(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1, 1, 2, 3)
		r.observer.hold = make(chan struct{})
		r.start().receive(r.proposal(2))
		r.wait(5 * electionTimeout)
		assert.Empty(t, r.sent(3, pb.RequestPreVote))
		close(r.observer.hold)
		r.await(3, pb.RequestPreVote)
	})
}

func TestTheOnlyVoterLeadsWithoutWaitingForAnElectionTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1, 1).start()
		r.wait(electionTimeout / 2)
		require.Zero(t, r.LeaderInTouch())
		r.Serve()
		r.wait(2 * tick)
		assert.EqualValues(t, 1, r.LeaderInTouch())
	})
}

func TestAMessageToItselfRaisesAMembersTerm(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1, 1, 2, 3).start()
		ctx, cancel := context.WithTimeout(t.Context(), electionTimeout)
		defer cancel()
		require.NoError(t, r.RaiseTerm(ctx, 1000))
		assert.EqualValues(t, 1001, r.await(2, pb.RequestPreVote).Term)
	})
}

func TestAVotesHintIsFreeToCarryDoubt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1, 1, 2, 3).start()
		for request, answer := range map[pb.MessageType]pb.MessageType{pb.RequestPreVote: pb.RequestPreVoteResp, pb.RequestVote: pb.RequestVoteResp} {
			for hint, inDoubt := range map[uint64]bool{0: false, voteInDoubt: true} {
				r.guard.inDoubt.Store(inDoubt)
				term := r.term() + 1
				r.receive(pb.Message{Type: request, From: 2, Term: term, LogIndex: r.last(), LogTerm: 1})
				vote := r.await(2, answer)
				// The engine makes a vote that it has held again, from these fields alone.
				require.Equal(t, pb.Message{Type: answer, ShardID: shard, From: 1, To: 2, Term: term, Hint: hint}, vote)
			}
		}
		term := r.await(3, pb.RequestPreVote).Term
		r.receive(pb.Message{Type: pb.RequestPreVoteResp, From: 3, Term: term, Hint: voteInDoubt})
		assert.Equal(t, &members.Vote{From: 3, Term: lockstep.Term(term), PreVote: true, InDoubt: true}, r.guard.lastVote.Load())
		r.await(3, pb.RequestVote)
	})
}

func TestEveryRoundOfPreVotesIsForTheSameTerm(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1, 1, 2).start()
		first, second := r.await(2, pb.RequestPreVote), r.await(2, pb.RequestPreVote)
		assert.Equal(t, first.Term, second.Term)
		assert.EqualValues(t, 2, r.guard.asked.Load(), "the guard must hear of each, to forget the last answer")
	})
}

func TestANonVoterNeverGivesUpItsLeader(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, joiner, 1).start()
		r.receive(joinerLog(pb.AddNonVoting))
		require.EqualValues(t, 1, r.LeaderInTouch())
		r.wait(5 * electionTimeout)
		leader, _, valid, err := r.host.GetLeaderID(shard)
		require.NoError(t, err)
		require.True(t, valid && leader == 1)
		assert.Zero(t, r.LeaderInTouch())
	})
}

// Dragonboat counts in ticks of whole milliseconds.
func TestAnElectionTimeoutIsNotCutShortByRounding(t *testing.T) {
	for _, timeout := range []time.Duration{59 * time.Millisecond, 89 * time.Millisecond, 100500 * time.Microsecond} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, 1, 1, 2, 3)
			r.config.ElectionTimeout = timeout
			r.start().await(2, pb.RequestPreVote)
			// Nobody answers, so it stands again after each timeout, which is drawn anew.
			var last time.Time
			for rounds := 0; rounds < 30; r.wait(time.Millisecond) {
				if len(r.sent(2, pb.RequestPreVote)) == 0 {
					continue
				}
				if rounds > 0 {
					require.GreaterOrEqual(t, time.Since(last), timeout)
					require.LessOrEqual(t, time.Since(last), 2*timeout+timeout/15)
				}
				last = time.Now()
				rounds++
			}
		})
	}
}
