package core

import (
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/clock"
)

// Clock keeps this member's cluster time. Package clock has the rules, and package timesync reads the wall clocks.
type Clock struct {
	node  *node
	clock *clock.Clock
	// asleep is the time for which the machine has been suspended. Instants include it, so that cluster time does.
	asleep time.Duration
	// skewed is set while the log's last word is that this member's wall clock is off.
	skewed bool
	// roundTrips are those of the questions to other members' clocks.
	roundTrips roundTrips
}

func newClock(n *node) Clock {
	return Clock{node: n, clock: clock.New(n.self), roundTrips: roundTrips{}}
}

// Instant is the time of the latest observation.
func (c *Clock) Instant() clock.Instant { return clock.Instant(c.node.Now + c.asleep) }

// Now is cluster time. It is unknown until enough members' clocks have been read.
func (c *Clock) Now() (t int64, known bool) {
	c.clock.Logged(c.Instant(), c.node.Progress.Time)
	return c.clock.Now(c.Instant())
}

// Skew is how far this member's wall clock is ahead of cluster time.
func (c *Clock) Skew() time.Duration { return c.clock.Skew() }

// Read takes this member's wall time, and the time for which its machine has been suspended since the core's start.
// It returns the reading for Steer, or for another member's Hear.
func (c *Clock) Read(wall int64, asleep time.Duration) clock.Reading {
	// A smaller difference is only the time between the readings of two clocks.
	if asleep > c.asleep+SweepInterval {
		c.asleep = asleep
	}
	return c.clock.Reading(c.Instant(), wall)
}

// Hear takes another member's reading, which was asked for at an instant. That also measures the round trip.
func (c *Clock) Hear(from lockstep.MemberID, r clock.Reading, asked clock.Instant) {
	n := c.node
	c.clock.Hear(from, r, asked, c.Instant())
	l := n.leadership
	c.roundTrips.add(from, n.Now, time.Duration(c.Instant()-asked), l != nil && l.sequencer.pipeline.isLoaded(l.sequencer.uncommitted()))
	n.roundTrip = c.roundTrips.toMajority(n.Now, n.otherVoters)
	if _, started := c.clock.Now(c.Instant()); !started {
		n.out.ReadClock = true
	}
}

// Steer takes this member's own reading, several times a second.
func (c *Clock) Steer(own clock.Reading, asked clock.Instant) {
	n, now := c.node, c.Instant()
	c.clock.Hear(n.self, own, asked, now)
	c.clock.Logged(now, n.Progress.Time)
	c.clock.Steer(now, n.voters, n.Raft.Leader == n.self)
	switch skew := c.Skew(); {
	case skew.Abs() > clock.Tolerance && !c.skewed:
		c.skewed = true
		n.warn("this member's clock is far from cluster time, which goes by a majority of the voters' clocks", "ahead_by", skew)
	case skew.Abs() < clock.Tolerance/2 && c.skewed:
		c.skewed = false
		n.info("this member's clock agrees with cluster time again")
	}
}

// Accept has cluster time jump to a majority's wall time. It goes only by readings that were asked for after an
// instant, and reports whether there are enough of those.
func (c *Clock) Accept(after clock.Instant) bool { return c.clock.Accept(c.Instant(), after) }

// Tick has the leader put its time into the log, even if there is no input. Elsewhere it returns a *NotLeader.
func (c *Clock) Tick() error {
	l, err := c.node.asLeader()
	if err == nil {
		l.sequencer.tick = true
	}
	return err
}
