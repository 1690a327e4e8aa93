package core

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/lockstep-rsm/lockstep/internal/ids"
)

// The copier may still be busy with the image before, as when that one's taker has gone in the middle of the copy.
func TestALeaderHoldsNothingForATakerThatHasNotBeenAskedAndResumesNoCopyInVain(t *testing.T) {
	l := newLeader(t)
	s := &l.Snapshots
	l.node.config.SnapshotBytes, l.storage.logBytes = 10, 11
	s.wanted, l.node.leadership.takers.failed = WantedImage{Position: 5, Taker: 3}, 1
	assert.False(t, s.holdsMessages(l.node.leadership))
	assert.True(t, s.MayResume(5))
	assert.False(t, s.MayResume(4))
	l.SetMembers(map[ids.Replica]bool{1: true, 2: true})
	assert.False(t, s.MayResume(5))
}

func TestALeaderWaitsForItsLastTakerUnlessThatLagsOrHasBeenRemoved(t *testing.T) {
	l := newLeader(t)
	s := &l.Snapshots
	s.wanted, l.node.leadership.takers.failed = WantedImage{Position: 5, Taker: 3}, 1
	assert.True(t, s.TakerReported(5, TakerReport{Lagging: true}), "nothing is held back for it yet")

	l.node.config.SnapshotBytes, l.storage.logBytes = 10, 11
	assert.True(t, s.TakerReported(5, TakerReport{}))
	assert.True(t, s.holdsMessages(l.node.leadership))
	assert.True(t, s.TakerReported(5, TakerReport{Begun: true, Lagging: true}))
	assert.False(t, s.TakerReported(5, TakerReport{Lagging: true}))

	l.SetMembers(map[ids.Replica]bool{1: true, 2: true})
	assert.False(t, s.TakerReported(5, TakerReport{}))
}
