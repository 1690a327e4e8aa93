package core

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/clock"
)

const ms = time.Millisecond

func TestADelayRisesOnlyBySamplesWithoutLoad(t *testing.T) {
	var d leastDelay
	now := time.Duration(0)
	after := func(span, sample time.Duration, loaded bool) time.Duration {
		for end := now + span; now < end; now += 250 * ms {
			d.add(now, sample, loaded)
		}
		return d.get()
	}
	assert.Equal(t, 30*ms, after(time.Second, 30*ms, false))
	assert.Equal(t, 30*ms, after(time.Minute, 60*ms, true), "a queue")
	assert.Equal(t, 20*ms, after(time.Second, 20*ms, true))
	assert.Equal(t, 20*ms, after(time.Second, 90*ms, false), "a hiccup")
	assert.Equal(t, 90*ms, after(2*delayMemory, 90*ms, false), "another route")
}

func TestTheRoundTripIsToTheNearestMajorityThatAnswers(t *testing.T) {
	trips, others := roundTrips{}, []lockstep.MemberID{2, 3, 4, 5}
	trips.add(9, 0, 1*ms, false) // it does not vote
	trips.add(2, 0, 2*ms, false)
	assert.Zero(t, trips.toMajority(0, others))
	assert.Zero(t, trips.toMajority(0, nil))
	assert.Equal(t, 2*ms, trips.toMajority(0, others[:2]))
	for member, trip := range map[lockstep.MemberID]time.Duration{3: 80 * ms, 4: 30 * ms, 5: 90 * ms} {
		trips.add(member, time.Second, trip, false)
	}
	assert.Equal(t, 30*ms, trips.toMajority(time.Second, others))
	assert.Equal(t, 80*ms, trips.toMajority(roundTripLife, others), "the nearest has gone")
}

func TestALeaderLearnsTheRoundTripFromTheClocks(t *testing.T) {
	l := newLeader(t)
	l.pass(roundTripLife)
	l.Clock.Hear(3, clock.Reading{Wall: 1}, l.Clock.Instant()-clock.Instant(30*ms))
	l.step(nil)
	assert.Equal(t, 30*ms, l.node.leadership.sequencer.pipeline.roundTrip)
}
