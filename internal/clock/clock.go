// Package clock keeps cluster time on one member, so that no single wall clock moves it, and no short jump of all.
//
// Cluster time runs at the pace of the member's monotonic clock, and is steered gently towards the wall time of a
// majority of the voters. Every member keeps it, and the leader's goes into the log.
//
// Nothing here has a goroutine or I/O, or reads a clock. Times are nanoseconds since 1970, and an Instant is a
// reading of the member's monotonic clock.
package clock

import (
	"slices"
	"time"

	"github.com/lockstep-rsm/lockstep"
)

const (
	// StepDelay is how long a majority's clocks must have been far ahead before cluster time jumps.
	StepDelay = 5 * time.Minute
	// Tolerance is the distance from which on two times count as far apart.
	Tolerance = time.Second
	// slewDivisor bounds steering: cluster time runs at most a hundredth fast or slow.
	slewDivisor = 100
	// agreement is how close a majority's clocks must be for this member's own to choose the point between them.
	agreement = 100 * time.Millisecond
	// readingLife is how long a peer's reading counts.
	readingLife = 3 * time.Second
)

// Instant is a time on the monotonic clock, from any start.
type Instant time.Duration

// Reading is what a member says of its clocks.
type Reading struct {
	Wall int64
	// Time is its cluster time, or 0 unless that goes back to a majority's agreement.
	Time int64
}

// sample is a reading that was taken between two instants.
type sample struct {
	Reading
	asked, answered Instant
}

// Clock is one member's cluster time. Until it has started, it has none.
type Clock struct {
	self    lockstep.MemberID
	voters  []lockstep.MemberID
	samples map[lockstep.MemberID]sample

	// It was base at the instant since, and has been gaining correction from then on.
	base, correction int64
	since            Instant
	// started is set once there is a time, and agreed once that has come from a majority's clocks.
	started, agreed bool
	// mostClocks is from how many a leader has taken it before that. Only one more is a reason to take it again.
	mostClocks int
	// floor is the latest time in the log.
	floor int64

	// A majority has been ahead by lead at least, since the instant aheadSince. lead is 0 otherwise.
	lead       int64
	aheadSince Instant
}

// New returns a clock that has not started.
func New(self lockstep.MemberID) *Clock {
	return &Clock{self: self, samples: map[lockstep.MemberID]sample{}}
}

// Now returns cluster time, once the clock has started.
func (c *Clock) Now(now Instant) (t int64, started bool) {
	elapsed := int64(now - c.since)
	most := max(elapsed, 0) / slewDivisor
	return c.base + elapsed + min(max(c.correction, -most), most), c.started
}

// Reading is for the other members, and for Hear.
func (c *Clock) Reading(now Instant, wall int64) Reading {
	r := Reading{Wall: wall}
	if c.agreed {
		r.Time, _ = c.Now(now)
	}
	return r
}

// Hear takes a member's reading, this one's included, which was taken between two instants.
func (c *Clock) Hear(from lockstep.MemberID, r Reading, asked, answered Instant) {
	c.samples[from] = sample{Reading: r, asked: asked, answered: answered}
}

// Logged takes the latest time in the log. Cluster time goes on from there, even if that is ahead of every clock.
func (c *Clock) Logged(now Instant, t int64) {
	c.floor = max(c.floor, t)
	if own, started := c.Now(now); started && own < c.floor {
		c.set(now, c.floor)
	}
}

func (c *Clock) set(now Instant, t int64) {
	c.base, c.since, c.correction, c.started, c.lead = max(t, c.floor), now, 0, true, 0
}

// Steer is called several times a second, after Hear.
func (c *Clock) Steer(now Instant, voters []lockstep.MemberID, leads bool) {
	c.voters = voters
	c.followPeers(now, leads)
	wall, known := c.wallOfMajority(now, now-Instant(readingLife))
	own, started := c.Now(now)
	switch {
	case !known || (!started && !leads):
		c.lead = 0
		return
	case !c.agreed && leads && wall.clocks > c.mostClocks:
		// The cluster has been down, or is new. Only a leader decides that, since by then it has heard all who are up.
		if t := c.nearest(now, wall, own); !started || t > own {
			c.set(now, t)
		}
		c.mostClocks = wall.clocks
		own, _ = c.Now(now)
	}
	c.agreed = c.agreed || (leads && wall.most-wall.least <= int64(Tolerance))
	c.base, c.since, c.correction = own, now, c.nearest(now, wall, own)-own
	switch {
	case c.correction < int64(Tolerance):
		c.lead = 0
	case c.lead == 0:
		c.lead, c.aheadSince = c.correction, now
	default:
		c.lead = min(c.lead, c.correction)
	}
	if leads && c.lead > 0 && now-c.aheadSince >= Instant(StepDelay) {
		c.set(now, own+c.lead)
	}
}

// Accept takes a majority's wall time at once, if that is ahead. It goes only by readings that were asked for after an
// instant, and reports whether there are enough of those.
func (c *Clock) Accept(now, after Instant) bool {
	wall, known := c.wallOfMajority(now, after)
	if own, _ := c.Now(now); known {
		c.set(now, max(own, c.nearest(now, wall, own)))
		c.agreed = true
	}
	return known
}

// followPeers starts a member from one that has been running, and brings back one whose own pace has failed it, as
// that of a paused virtual machine does. A leader never goes back: the others follow it through the log.
func (c *Clock) followPeers(now Instant, leads bool) {
	own, _ := c.Now(now)
	least, most := c.bounds(now, now-Instant(readingLife), func(r Reading) int64 { return r.Time })
	if !c.agreed && len(least) > 0 {
		if !c.started || least[0] > own || !leads {
			c.set(now, least[0])
		}
		c.agreed = true
		return
	}
	switch times, known := c.ofMajority(least, most); {
	case !known:
	case own < times.least-int64(Tolerance):
		c.set(now, times.least)
	case own > times.most+int64(Tolerance) && !leads:
		c.set(now, times.most)
	}
}

// span says that a majority's clocks show least or later, and a majority's most or earlier. So whatever a minority's
// clocks do, neither end goes beyond the others.
type span struct {
	least, most int64
	// clocks is how many it comes from.
	clocks int
}

// bounds returns the least and the most that each voter's clock can show now, each sorted.
func (c *Clock) bounds(now, after Instant, of func(Reading) int64) (least, most []int64) {
	for _, voter := range c.voters {
		if s, heard := c.samples[voter]; heard && s.asked >= after && of(s.Reading) != 0 {
			least, most = append(least, of(s.Reading)+int64(now-s.answered)), append(most, of(s.Reading)+int64(now-s.asked))
		}
	}
	slices.Sort(least)
	slices.Sort(most)
	return least, most
}

func (c *Clock) ofMajority(least, most []int64) (span, bool) {
	majority := len(c.voters)/2 + 1
	if len(least) < majority {
		return span{}, false
	}
	return span{least: least[len(least)-majority], most: most[majority-1], clocks: len(least)}, true
}

func (c *Clock) wallOfMajority(now, after Instant) (span, bool) {
	return c.ofMajority(c.bounds(now, after, func(r Reading) int64 { return r.Wall }))
}

// nearest is the point in a span to steer to from a time. Where clocks agree it is this member's own wall time, which
// has no error of measurement.
func (c *Clock) nearest(now Instant, wall span, t int64) int64 {
	if own, heard := c.samples[c.self]; heard && wall.most-wall.least <= int64(agreement) {
		t = own.Wall + int64(now-own.answered)
	}
	return min(max(t, wall.least), wall.most)
}

// Skew is how far this member's wall clock is ahead of cluster time, or 0 until that is known.
func (c *Clock) Skew() time.Duration {
	own, heard := c.samples[c.self]
	t, started := c.Now(own.answered)
	if !heard || !started {
		return 0
	}
	return time.Duration(own.Wall - t)
}
