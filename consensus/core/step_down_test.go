package core

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/lockstep-rsm/lockstep/internal/clock"
)

// timeToStepDown lets time pass with or without a member that could lead instead. It is 0 if the leader stays for as long as the limit.
func (l *leader) timeToStepDown(limit time.Duration, replaceable bool) time.Duration {
	l.steppedDown = 0
	for passed := SweepInterval; passed <= limit; passed += SweepInterval {
		if replaceable {
			l.Health.HearOfReplacement()
		}
		l.pass(SweepInterval)
		if l.steppedDown != 0 {
			return passed
		}
	}
	return 0
}

func TestALeaderWhoseEntriesWaitStepsDownWithEverMorePatience(t *testing.T) {
	const first = 600 * time.Millisecond
	l := newLeader(t)
	l.storage.lastProposal = 1
	for _, patience := range []time.Duration{first, 2 * first, 4 * first} {
		assert.Equal(t, patience+SweepInterval, l.timeToStepDown(time.Minute, true))
		assert.EqualValues(t, 2, l.steppedDown)
		assert.Equal(t, SlowLink, l.Health.Obstacle())
	}

	l.storage.commit, l.seen.Progress.Applied = 1, 1
	assert.Zero(t, l.timeToStepDown(stepDownMemory, true))
	assert.Equal(t, NoObstacle, l.Health.Obstacle())
	l.storage.lastProposal = 2
	assert.Equal(t, first+SweepInterval, l.timeToStepDown(time.Minute, true))
}

func TestALeaderStaysIfItIsOnlyBusyOrNobodyCouldReplaceIt(t *testing.T) {
	l := newLeader(t)
	for range 20 {
		l.storage.commit, l.seen.Progress.Applied = l.storage.lastProposal, l.storage.lastProposal
		l.storage.lastProposal += 10
		assert.Zero(t, l.timeToStepDown(500*time.Millisecond, true))
	}
	l.disks.Log.Begun++
	assert.Zero(t, l.timeToStepDown(time.Minute, true), "it waits for its own log")
	l.pass(replacementLife)
	l.disks.Log.Ended++
	assert.Zero(t, l.timeToStepDown(time.Minute, false))
}

func TestAMemberCouldReplaceAnotherOnlyIfItIsWellAndQuicklyReachesAMajorityWithoutIt(t *testing.T) {
	l := newLeader(t)
	hear := func(took time.Duration) {
		l.Clock.Hear(2, clock.Reading{Wall: 1}, l.Clock.Instant()-clock.Instant(took))
	}
	l.pass(time.Second)
	assert.False(t, l.Health.CouldReplace(3), "member 2 is silent")
	hear(time.Millisecond)
	assert.True(t, l.Health.CouldReplace(3))
	assert.False(t, l.Health.CouldReplace(2))
	hear(400 * time.Millisecond)
	assert.False(t, l.Health.CouldReplace(3))

	l.SetLowOnSpace(true)
	l.pass(SweepInterval)
	hear(time.Millisecond)
	assert.False(t, l.Health.CouldReplace(3))
}
