package consensus

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/schema"
)

func TestADrainHoldsEverythingBackAndLosesNothing(t *testing.T) {
	l := newLeader(t)
	request := func() {
		l.leadership.requestAction(batch.ClusterActionRequest{Action: schema.ActionSnapshot})
		l.step(nil, false)
	}
	request()
	require.True(t, l.setDraining(2, true))
	request()
	require.Len(t, l.proposed, 1)
	assert.False(t, l.drained(2), "a batch is in flight")

	l.link.SetProgress(control.Progress{Term: 2, NextBatch: 2, HasTimer: true}, false)
	assert.False(t, l.drained(2), "its operator has not been answered")
	_, due := l.step(control.ActionApplied{Term: 2, Number: 1}, false)
	assert.True(t, l.drained(2))
	assert.False(t, due, "a timer that can get no tick must not spin the loop")
	l.pass(time.Second)
	require.Len(t, l.proposed, 1)

	l.setDraining(2, false)
	l.step(nil, false)
	assert.Len(t, l.proposed, 2)
}

func TestWhatKeepsAMemberFromLeading(t *testing.T) {
	l := newLeader(t)
	l.link.SetProgress(control.Progress{Applied: 7}, false)
	assert.Equal(t, noObstacle, l.obstacle(7))
	assert.Equal(t, isBehind, l.obstacle(8))
	l.link.SetProgress(control.Progress{Applied: 7, Imaging: true}, false)
	assert.Equal(t, isImaging, l.obstacle(7))
	l.lowOnSpace.Store(true)
	assert.Equal(t, isLowOnSpace, l.obstacle(7))
	l.handover.leaving = true
	assert.Equal(t, isStopping, l.obstacle(7))
}

func TestAPreferredMemberThatKeepsFailingWaitsEverLonger(t *testing.T) {
	var p preference
	wait := func() (looks int) {
		for looks = 1; !p.sawFit(true); looks++ {
			p.sawLeader(false)
		}
		return looks
	}
	lead := func(looks int) {
		for range looks {
			p.sawLeader(true)
		}
		p.sawLeader(false)
	}
	for range 10 * steadyLooks {
		require.False(t, p.sawFit(true) || p.sawFit(false), "it comes and goes")
	}
	var waits []int
	for range 9 {
		waits = append(waits, wait())
		lead(settledLooks - 1)
	}
	assert.Equal(t, []int{10, 20, 40, 80, 160, 320, 640, 1280, 1280}, waits)
	lead(settledLooks)
	assert.Equal(t, steadyLooks, wait())
}
