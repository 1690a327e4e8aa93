package core

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep"
)

// follow plays a node that commits one entry a millisecond, probes on time, and whose service is behind by what
// lagAt says. It returns the times at which its readiness changed, and its last lag.
func follow(length time.Duration, lagAt func(time.Duration) time.Duration, reaches func(time.Duration) bool) (changes []time.Duration, lag time.Duration) {
	n := new(node)
	l, ready, applied := newLag(n), false, time.Duration(0)
	const before = time.Hour // the log that there was at the start
	for at := time.Duration(0); at <= length; at += ProbeInterval {
		applied = max(applied, before+at-lagAt(at))
		n.Now, n.Released = at, lockstep.Position(applied.Milliseconds())
		if reaches(at) {
			l.Probed(at, lockstep.Position((before + at).Milliseconds()))
		}
		var now bool
		now, lag = l.Judge()
		if now != ready {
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
		"never level, under load":  {steady(s / 2), always, []time.Duration{s / 2}, s/2 - ProbeInterval},
		"always three seconds off": {steady(3 * s), always, nil, 3*s - ProbeInterval},
		"never reaches a leader":   {steady(0), func(time.Duration) bool { return false }, nil, time.Minute - ProbeInterval},
		"is cut off":               {steady(0), func(at time.Duration) bool { return at <= 10*s }, []time.Duration{0, 15*s + ProbeInterval}, 50*s - ProbeInterval},
		"loses most probes":        {steady(0), func(at time.Duration) bool { return at%(4*s) == 0 }, []time.Duration{0}, 0},
		"swings about a second":    {func(at time.Duration) time.Duration { return at % (4 * s) }, always, []time.Duration{0}, 0},
		"replays for ten seconds":  {func(at time.Duration) time.Duration { return max(100*s-10*at, 0) }, always, []time.Duration{10 * s}, 0},
		"pauses, then swings about five seconds": {
			func(at time.Duration) time.Duration { return min(at, 4*s+at%(2*s)) }, always, []time.Duration{0, 5*s + ProbeInterval}, 4*s - ProbeInterval,
		},
	} {
		changes, lag := follow(time.Minute, c.lagAt, c.reaches)
		require.Equal(t, c.changes, changes, name)
		require.Equal(t, c.lag, lag, name)
	}
}

func TestTheProbesOfAHungServiceAreBounded(t *testing.T) {
	n := new(node)
	l := newLag(n)
	for i := range 3 * maxProbes {
		n.Now = time.Duration(i) * time.Second
		l.Probed(n.Now, lockstep.Position(i+1))
	}
	require.Len(t, l.pending, maxProbes)
	n.Released = 3 * maxProbes
	ready, lag := l.Judge()
	require.True(t, ready)
	require.Zero(t, lag)
}
