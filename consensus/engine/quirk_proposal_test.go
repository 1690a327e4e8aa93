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

// This is one reason for the fence: a deposed leader's batch can commit in its successor's term.
func TestAFollowersProposalIsForwardedAndGetsTheLeadersTerm(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1, 1, 2, 3).start()
		r.receive(r.proposal(2))
		r.Propose([]byte("late"))
		forwarded := r.await(2, pb.Propose)
		require.Zero(t, forwarded.Term)

		r.lead()
		forwarded.From = 3
		r.receive(forwarded)
		entry, err := ReadEntry(r.config.Log, lockstep.Position(r.last()))
		require.NoError(t, err)
		assert.Equal(t, "late", string(entry.Data))
		assert.EqualValues(t, 3, entry.Term)
	})
}

// This is the other: within one term, a proposal can go missing from between two others.
func TestAFailedTransferDropsProposalsAndSendsOneTimeoutNow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1, 1, 2, 3).start().lead()
		term := r.term()
		r.commit("first")
		r.TransferLeadership(2)
		r.wait(tick)
		r.commit("second")
		r.keepLead(2 * electionTimeout)
		r.commit("third")
		assert.Equal(t, []string{"first", "third"}, r.observer.entries())
		assert.Equal(t, term, r.term())
		assert.Len(t, r.sent(2, pb.TimeoutNow), 1)
	})
}

func TestAProposalIsCopiedAndStoredBehindOneByte(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1, 1).start().lead()
		proposed := []byte("entry")
		r.Propose(proposed)
		clear(proposed)
		position := lockstep.Position(r.last())
		stored, err := r.config.Log.Entries(position, position+1, 0)
		require.NoError(t, err)
		assert.Equal(t, "\x00entry", string(stored[0].Data))
		entry, err := ReadEntry(r.config.Log, position)
		require.NoError(t, err)
		assert.Equal(t, "entry", string(entry.Data))
	})
}

func TestTheCommitPositionStopsShortOfRaftsOwnEntries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1, 1).start().lead()
		position := r.commit("entry")
		r.addJoiner()
		require.EqualValues(t, position+1, r.last())
		assert.Equal(t, position, r.config.Log.CommitPosition())
		assert.Equal(t, position, LastProposal(r.config.Log, position+1))
	})
}

func (r *rig) addJoiner() {
	membership, _ := r.Membership()
	changed := make(chan error)
	go func() { changed <- r.Change(r.t.Context(), membership, members.AddNonVoter, joiner) }()
	r.receive(r.ack(2, r.last()))
	require.NoError(r.t, <-changed)
}

func TestANewLeaderDropsAReadUntilItHasCommittedAnEntry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1, 1, 2, 3).start().elect()
		asked := time.Now()
		_, err := r.ReadPosition(t.Context(), time.Minute)
		require.ErrorIs(t, err, errNoReadIndex)
		require.Less(t, time.Since(asked), heartbeat)

		position, read := r.commit("entry"), make(chan lockstep.Position)
		go func() {
			position, _ := r.ReadPosition(t.Context(), time.Minute)
			read <- position
		}()
		probe := r.await(2, pb.Heartbeat)
		r.receive(pb.Message{Type: pb.HeartbeatResp, From: 2, Term: probe.Term, Hint: probe.Hint, HintHigh: probe.HintHigh})
		assert.Equal(t, position, <-read)
	})
}
