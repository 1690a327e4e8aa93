package consensus

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/internal/ids"
)

// follow plays a node that commits one entry a millisecond, probes on time, and whose service is behind by what
// lagAt says. It returns the times at which its readiness changed, and its last lag.
func follow(length time.Duration, lagAt func(time.Duration) time.Duration, reaches func(time.Duration) bool) (changes []time.Duration, lag time.Duration) {
	start := time.Now()
	r, ready, applied := readiness{within: time.Second, whole: start}, false, time.Duration(0)
	const before = time.Hour // the log that there was at the start
	for at := time.Duration(0); at <= length; at += probeInterval {
		if reaches(at) {
			r.add(probe{asked: start.Add(at), position: ids.Position((before + at).Milliseconds())})
		}
		applied = max(applied, before+at-lagAt(at))
		var now bool
		if now, lag = r.judge(ids.Position(applied.Milliseconds()), start.Add(at)); now != ready {
			ready, changes = now, append(changes, at)
		}
	}
	return changes, lag
}

func TestReadinessComesWithinASecondAndGoesAtFive(t *testing.T) {
	const s = time.Second
	always := func(time.Duration) bool { return true }
	steady := func(lag time.Duration) func(time.Duration) time.Duration {
		return func(time.Duration) time.Duration { return lag }
	}
	for name, c := range map[string]struct {
		lagAt   func(time.Duration) time.Duration
		reaches func(time.Duration) bool
		changes []time.Duration
		lag     time.Duration
	}{
		"never level, under load":  {steady(s / 2), always, []time.Duration{s / 2}, s/2 - probeInterval},
		"always three seconds off": {steady(3 * s), always, nil, 3*s - probeInterval},
		"never reaches a leader":   {steady(0), func(time.Duration) bool { return false }, nil, time.Minute - probeInterval},
		"is cut off":               {steady(0), func(at time.Duration) bool { return at <= 10*s }, []time.Duration{0, 15*s + probeInterval}, 50*s - probeInterval},
		"loses most probes":        {steady(0), func(at time.Duration) bool { return at%(4*s) == 0 }, []time.Duration{0}, 0},
		"swings about a second":    {func(at time.Duration) time.Duration { return at % (4 * s) }, always, []time.Duration{0}, 0},
		"replays for ten seconds":  {func(at time.Duration) time.Duration { return max(100*s-10*at, 0) }, always, []time.Duration{10 * s}, 0},
		"pauses, then swings about five seconds": {
			func(at time.Duration) time.Duration { return min(at, 4*s+at%(2*s)) }, always, []time.Duration{0, 5*s + probeInterval}, 4*s - probeInterval,
		},
	} {
		changes, lag := follow(time.Minute, c.lagAt, c.reaches)
		require.Equal(t, c.changes, changes, name)
		require.Equal(t, c.lag, lag, name)
	}
}

func TestTheProbesOfAHungServiceAreBounded(t *testing.T) {
	start := time.Now()
	r := readiness{within: time.Second, whole: start}
	for i := range 3 * maxProbes {
		r.add(probe{asked: start.Add(time.Duration(i) * time.Second), position: ids.Position(i + 1)})
	}
	require.Len(t, r.pending, maxProbes)
	ready, lag := r.judge(3*maxProbes, start.Add((3*maxProbes-1)*time.Second))
	require.True(t, ready)
	require.Zero(t, lag)
}

func TestADemandIsMetOnlyByALaterProbeThatTheServiceHasReached(t *testing.T) {
	start := time.Now()
	at := func(ms int) time.Time { return start.Add(time.Duration(ms) * time.Millisecond) }
	r := readiness{within: time.Second, whole: start, wake: make(chan struct{}, 1)}
	met := func(applied ids.Position) bool {
		r.judge(applied, at(40))
		proven, _ := r.demand(at(10))
		require.Equal(t, proven, !r.awaited())
		return proven
	}
	require.False(t, met(0))
	require.Len(t, r.wake, 1)
	r.add(probe{asked: at(9), position: 4})
	require.False(t, met(4), "the probe is from before the demand")
	r.lead(at(30))
	require.False(t, met(4), "no majority has said that the node still leads")
	r.add(probe{asked: at(20), position: 5})
	require.False(t, met(4), "the service is not there yet")
	_, advanced := r.demand(at(10))
	require.True(t, met(5))
	<-advanced
}

func TestABatchIsTimedOnceAndOnlyByItsProposer(t *testing.T) {
	var timer commitTimer
	timer.committed(0, 0)
	timer.proposed(2, 7)
	timer.committed(1, 7)
	timer.committed(2, 7-maxUnapplied)
	require.Zero(t, timer.times.Read().Count())
	timer.committed(2, 7)
	timer.committed(2, 7)
	require.EqualValues(t, 1, timer.times.Read().Count())
}
