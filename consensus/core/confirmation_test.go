package core

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/confirm"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/outbox"
	"github.com/lockstep-rsm/lockstep/internal/run"
)

// applyFirstEntry has the replica compute a digest at position 1.
func (l *leader) applyFirstEntry(digest uint64) {
	l.Confirmation.Update(func(t *confirm.Tally) {
		t.Loaded(0, 0)
		t.Applied(1, digest)
	})
}

func TestAStallIsLoggedOnceAndOnlyWhenThereIsALeader(t *testing.T) {
	const held = "output is held back until a majority confirms it"
	l := newLeader(t)
	l.applyFirstEntry(7)
	l.seen.Raft.SetLeader(3, 0)
	l.pass(stallNotice)
	assert.Zero(t, l.Confirmation.Stall().Position)
	l.pass(time.Minute)
	assert.Equal(t, []lockstep.MemberID{2, 3}, l.Confirmation.Stall().Absent)
	assert.Empty(t, l.lines)

	l.seen.Raft.SetLeader(3, 2)
	l.pass(time.Minute)
	assert.Equal(t, []string{"this member follows a leader", held}, l.lines)
}

func TestALeaderThatIsOutvotedServesNobodyAndStopsAfterItsHandover(t *testing.T) {
	l := newLeader(t)
	c := l.connect(outbox.New(1, run.Run{First: 1}))
	l.applyFirstEntry(7)
	var verdict Verdict
	for _, voter := range []ids.Replica{2, 3} {
		verdict = l.Confirmation.Update(func(t *confirm.Tally) {
			t.Hear(voter, confirm.Report{Votes: confirm.Digests{Last: 1, Values: []uint64{8}}})
		})
	}
	require.Equal(t, Verdict{Diverged: true}, verdict)
	l.step(nil)
	assert.Equal(t, []NoticeKind{Accepted, Aborted}, l.notices[c])
	assert.True(t, l.handOver)
	assert.Equal(t, []lockstep.MemberID{2, 3}, l.Handover.Reason().Among)

	l.pass(4 * SweepInterval)
	l.Sweep(Sample{})
	require.NoError(t, l.Output().Stop, "it still leads")
	l.seen.Raft.SetLeader(3, 2)
	l.Observe(l.seen)
	l.Sweep(Sample{})
	require.ErrorIs(t, l.Output().Stop, lockstep.ErrDiverged)
}
