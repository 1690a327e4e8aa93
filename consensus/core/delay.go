package core

import (
	"slices"
	"time"

	"github.com/lockstep-rsm/lockstep"
)

const (
	// delayMemory is how long a sample of a delay counts at least.
	delayMemory = 5 * time.Second
	// roundTripLife is how long a member that has stopped answering still counts towards a majority.
	roundTripLife = 2 * time.Second
)

// leastDelay estimates a delay without its queueing, as the least of the recent samples. A sample that was taken
// under load can lower the estimate but not raise it. Otherwise a longer queue would pass for a longer link, and
// allow a longer queue still.
type leastDelay struct {
	// current is the least sample since a time, and previous the least of the period before.
	current, previous time.Duration
	since             time.Duration
	known             bool
}

func (d *leastDelay) add(now, sample time.Duration, loaded bool) {
	switch {
	case !d.known:
		*d = leastDelay{current: sample, previous: sample, since: now, known: true}
	case !loaded && now-d.since >= delayMemory:
		d.previous, d.current, d.since = d.current, sample, now
	default:
		d.current = min(d.current, sample)
	}
}

// get is 0 until there is a sample.
func (d *leastDelay) get() time.Duration { return min(d.current, d.previous) }

// roundTrips has the round trip to each other member.
type roundTrips map[lockstep.MemberID]roundTrip

type roundTrip struct {
	least leastDelay
	heard time.Duration
}

func (r roundTrips) add(member lockstep.MemberID, now, sample time.Duration, loaded bool) {
	trip := r[member]
	trip.least.add(now, sample, loaded)
	trip.heard = now
	r[member] = trip
}

// toMajority is the round trip to the farthest of the nearest voters that make a majority with this member. It is 0
// if too few have answered of late.
func (r roundTrips) toMajority(now time.Duration, otherVoters []lockstep.MemberID) time.Duration {
	var trips []time.Duration
	for _, voter := range otherVoters {
		if trip, found := r[voter]; found && now-trip.heard < roundTripLife {
			trips = append(trips, trip.least.get())
		}
	}
	needed := (len(otherVoters) + 1) / 2
	if needed == 0 || len(trips) < needed {
		return 0
	}
	slices.Sort(trips)
	return trips[needed-1]
}
