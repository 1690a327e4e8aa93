package engine

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	pb "github.com/lni/dragonboat/v4/raftpb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/transport"
	"github.com/lockstep-rsm/lockstep/internal/confirm"
	"github.com/lockstep-rsm/lockstep/internal/ids"
)

// vote brings a member's report on the entries up to the last.
func (r *rig) vote(from ids.Replica) {
	report := confirm.Report{Votes: confirm.Digests{Last: lockstep.Position(r.last()), Values: []uint64{1}}}
	_, err := r.messenger.receiveFrame(from, transport.Frame{Report: report.Append(nil)})
	require.NoError(r.t, err)
}

// entriesSent counts those that a peer has had since the call before.
func (r *rig) entriesSent(to ids.Replica) (count int) {
	for _, m := range r.sent(to, pb.Replicate) {
		count += len(m.Entries)
	}
	return count
}

func TestOnlyTheFollowerThatVotesFirstIsSentEachSmallEntryAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1, 1, 2, 3).start().lead()
		r.receive(r.ack(3, r.last()))
		for _, followers := range [][2]ids.Replica{{2, 3}, {3, 2}} {
			prompt, other := followers[0], followers[1]
			r.commit("a race")
			r.vote(prompt)
			r.vote(other)
			r.await(other, pb.Heartbeat)
			r.wait(pace)
			r.entriesSent(prompt)
			r.entriesSent(other)

			r.commit("after a pause")
			require.Equal(t, []int{1, 1}, []int{r.entriesSent(prompt), r.entriesSent(other)})
			r.commit("second")
			r.commit("third")
			require.Equal(t, []int{2, 0}, []int{r.entriesSent(prompt), r.entriesSent(other)})
			r.wait(pace + time.Millisecond)
			require.Equal(t, 2, r.entriesSent(other))
			r.commit(strings.Repeat("x", pacedBytes))
			assert.Equal(t, []int{1, 1}, []int{r.entriesSent(prompt), r.entriesSent(other)})
			r.commit("waits")
			r.SetPacing(false)
			r.commit("does not wait")
			assert.Equal(t, []int{2, 2}, []int{r.entriesSent(prompt), r.entriesSent(other)})
			r.SetPacing(true)
			r.sent(other, pb.Heartbeat)
			r.sent(prompt, pb.Heartbeat)
		}
	})
}

func TestTheCommitOfATermsFirstEntryIsNotPaced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1, 1, 2, 3).start().lead()
		first := r.commit("first")
		sent := r.sent(2, pb.Replicate)
		assert.EqualValues(t, first, sent[len(sent)-1].Commit)
		second := r.commit("second")
		sent = r.sent(2, pb.Replicate)
		assert.Less(t, sent[len(sent)-1].Commit, uint64(second))
	})
}

func TestAReportThatBlocksKeepsNoMessageFromRaft(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1, 1, 2, 3)
		r.observer.holdReports = make(chan struct{})
		r.start().Serve()
		r.lead()
		link, term, last := r.peers[2].Link(1), r.term(), uint64(0)
		for last < 3*electionTicks {
			last++
			link.Add(&pb.Message{Type: pb.HeartbeatResp, ShardID: shard, From: 2, To: 1, Term: term})
			link.SetReport((&confirm.Report{Votes: confirm.Digests{Last: lockstep.Position(last)}}).Append(nil))
			link.Flush()
			r.wait(tick)
		}
		assert.EqualValues(t, 1, r.LeaderInTouch())
		close(r.observer.holdReports)
		synctest.Wait()
		assert.Equal(t, last, r.observer.voted.Load())
	})
}
