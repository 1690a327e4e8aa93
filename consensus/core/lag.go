package core

import (
	"time"

	"github.com/lockstep-rsm/lockstep"
)

const (
	// ProbeInterval is how often a member should ask the leader what has been committed.
	ProbeInterval = 250 * time.Millisecond
	// CatchUpTime is how long a member has to catch up with the leader, before whoever waits for it goes elsewhere.
	CatchUpTime = time.Second
	// maxLag is the lag past which a member sends its subscribers and watchers elsewhere. It outlasts an
	// ordinary election, in which no member would serve them better.
	maxLag = 1500 * time.Millisecond
	// readySlack is how many times further behind a member must be to lose its readiness than to gain it.
	readySlack = 5
	// maxProbes bounds those whose positions the service has yet to reach.
	maxProbes = 1024
)

// probe says that all which was committed, anywhere, when it was asked is at or before a position.
type probe struct {
	asked    time.Duration
	position lockstep.Position
}

// Lag judges whether a member is caught up. Positions cannot tell: a busy member is always some entries behind, and
// one that is cut off has applied all that it knows of. So lag is a time. It grows by itself, whatever keeps the
// probes from coming: a partition, even one way, a slow link, a service that is paused or hung, or output that no
// majority confirms. Events that wait for their disk count too, since no subscriber sees them until then.
//
// It is the one measure of lag, for a member's health, its locator, its subscribers and its watchers.
type Lag struct {
	node *node
	// threshold is the lag at which a member becomes caught up.
	threshold time.Duration
	// upToDateAt is the latest time at which this member had released everything committed, or else its start.
	upToDateAt             time.Duration
	caughtUp, everCaughtUp bool
	pending                []probe
}

func newLag(n *node) Lag { return Lag{node: n, threshold: max(CatchUpTime, n.config.ElectionTimeout)} }

// Probed takes the leader's answer, which a majority has confirmed, to a question that was asked at a time.
func (l *Lag) Probed(asked time.Duration, position lockstep.Position) {
	if len(l.pending) == maxProbes {
		l.pending = l.pending[:maxProbes-1]
	}
	l.pending = append(l.pending, probe{asked: asked, position: position})
	l.Judge()
}

// Judge leaves the pause between two probes out of the lag that it returns.
func (l *Lag) Judge() (caughtUp bool, lag time.Duration) {
	gained := false
	for len(l.pending) > 0 && l.pending[0].position <= l.node.Released {
		if asked := l.pending[0].asked; asked >= l.upToDateAt {
			l.upToDateAt, gained = asked, true
		}
		l.pending = l.pending[1:]
	}
	behind := max(l.node.Now-l.upToDateAt, l.node.eventsWaited)
	l.caughtUp = (gained && behind <= l.threshold) || (l.caughtUp && behind <= readySlack*l.threshold)
	l.everCaughtUp = l.everCaughtUp || l.caughtUp
	return l.caughtUp, max(behind-ProbeInterval, 0)
}

// TooHigh reports whether subscribers and watchers would do better on another member.
func (l *Lag) TooHigh() bool {
	_, lag := l.Judge()
	return lag > maxLag
}

// HasCaughtUp reports whether this member has ever been caught up since its start.
func (l *Lag) HasCaughtUp() bool { return l.everCaughtUp }

// lead needs no probe: a leader whose service has applied batch 0 has all that there is.
func (l *Lag) lead() { l.upToDateAt, l.caughtUp, l.everCaughtUp = l.node.Now, true, true }
