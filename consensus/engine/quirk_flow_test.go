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
)

const backlogEntryBytes = 16 << 10

// withBacklog is a leader that has just learned that member 3 lacks all entries after one, which are 4 MiB.
func withBacklog(t *testing.T) (r *rig, has uint64) {
	r = newRig(t, 1, 1, 2, 3).start().lead()
	has = r.last()
	for range 256 {
		r.commit(strings.Repeat("x", backlogEntryBytes))
	}
	// A restart empties dragonboat's own cache of entries.
	r.stop()
	r.start().lead()
	probe := r.await(3, pb.Replicate)
	r.receive(pb.Message{Type: pb.ReplicateResp, From: 3, Term: probe.Term, LogIndex: probe.LogIndex, Reject: true, Hint: has})
	return r, has
}

// entriesFor3 requires that what member 3 has been sent follows an entry, with no gap and no repeat. It returns the last.
func (r *rig) entriesFor3(after uint64) uint64 {
	r.t.Helper()
	for _, m := range r.sent(3, pb.Replicate) {
		if len(m.Entries) > 0 {
			previous, _ := r.config.Log.Header(lockstep.Position(after))
			require.Equal(r.t, point{uint64(previous.Term), after}, point{m.LogTerm, m.LogIndex})
			after += uint64(len(m.Entries))
		}
	}
	return after
}

// answerHeartbeats has member 3 answer many, and nothing else, while the leader takes proposals.
func (r *rig) answerHeartbeats() {
	for range 20 {
		r.receive(pb.Message{Type: pb.HeartbeatResp, From: 3, Term: r.term()})
		r.commit("entry")
		r.wait(tick)
	}
}

func TestAFollowerThatIsSlowToAckIsSentOneWindowAndNothingTwice(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, has := withBacklog(t)
		r.answerHeartbeats()
		first := r.entriesFor3(has)
		require.Greater(t, first, has)
		require.LessOrEqual(t, int(first-has)*backlogEntryBytes, firstWindow)

		r.receive(r.ack(3, first))
		r.answerHeartbeats()
		second := r.entriesFor3(first)
		require.Greater(t, second, first)
		assert.LessOrEqual(t, int(second-first)*backlogEntryBytes, firstWindow+firstWindow/piecesPerWindow)
	})
}

// No time passes here, so no heartbeat helps.
func TestALaggingFollowersAckBringsItsNextRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, has := withBacklog(t)
		for has < r.last() {
			next := r.entriesFor3(has)
			require.Greater(t, next, has)
			has = next
			r.receive(r.ack(3, has))
		}
	})
}

func TestAFullWindowThatIsLostIsSentAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, has := withBacklog(t)
		has = r.entriesFor3(has)
		r.receive(r.ack(3, has))
		r.answerHeartbeats()
		lost := r.entriesFor3(has)

		r.answerHeartbeats()
		check := r.await(3, pb.Replicate)
		require.Equal(t, lost, check.LogIndex)
		require.Empty(t, check.Entries)
		r.receive(pb.Message{Type: pb.ReplicateResp, From: 3, Term: check.Term, LogIndex: check.LogIndex, Reject: true, Hint: has})
		assert.Greater(t, r.entriesFor3(has), has)
	})
}

func TestAFollowerThatTheCommitsWaitForIsNotHeldToItsWindow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1, 1, 2, 3).start().lead()
		has := r.last()
		r.receive(r.ack(3, has))
		r.sent(3, pb.Replicate)
		for range 8 {
			r.Propose(make([]byte, firstWindow))
		}
		assert.Equal(t, has+8, r.entriesFor3(has))
	})
}

// Each link takes a time for its round trip, and then carries so many bytes a second.
func TestTheWindowKeepsALinkBusyAndItsQueueShort(t *testing.T) {
	for _, link := range []struct {
		roundTrip time.Duration
		rate      int
	}{{time.Millisecond, 1 << 20}, {time.Millisecond, 1 << 30}, {200 * time.Millisecond, 1 << 20}, {200 * time.Millisecond, 50 << 20}} {
		var (
			now, free time.Time
			acks      []time.Time
			carried   int
			wait      time.Duration
		)
		f := newFlow(1)
		f.ack(0, now, electionTimeout)
		for range 2000 {
			for f.flightBytes < f.window {
				if free.Before(now) {
					free = now
				}
				wait, free = free.Sub(now), free.Add(time.Duration(f.pieceBytes())*time.Second/time.Duration(link.rate))
				acks = append(acks, free.Add(link.roundTrip))
				f.depart(1, f.pieceBytes(), now)
			}
			now, acks, carried = acks[0], acks[1:], carried+f.flights[f.head].bytes
			f.ack(f.acked+1, now, electionTimeout)
		}
		assert.Greater(t, float64(carried)/now.Sub(time.Time{}).Seconds(), 0.9*float64(link.rate), "%+v", link)
		assert.Less(t, wait, link.roundTrip+electionTimeout/2, "%+v", link)
	}
}
