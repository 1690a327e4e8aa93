package engine

import (
	"sync"
	"time"

	pb "github.com/lni/dragonboat/v4/raftpb"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/log"
)

// A follower that is catching up may be silent for patienceFactor times as long as it has been at it, since that is the
// work that it stands to lose. That is at least two election timeouts, and at most maxPatience.
const (
	patienceFactor = 10
	maxPatience    = time.Minute
)

// catchUps follows each follower from its first request for the snapshot until it has caught up. Without the entries after
// that snapshot it would need another, and on a slow link another after that.
//
// Nothing is kept for a follower that has yet to need a snapshot. By the time that the log is trimmed past it, it lacks
// more than an image's worth, so the snapshot is the shorter way.
type catchUps struct {
	log             *log.Log
	electionTimeout time.Duration

	mu sync.Mutex
	of map[ids.Replica]*catchUp
}

type catchUp struct {
	// The follower needs the entries after this one. While fetching is set, it also needs the snapshot there.
	after              lockstep.Position
	fetching           bool
	startedAt, heardAt time.Time
	// target was the commit position at targetAt. A follower that gets there within an election timeout has caught up.
	target   lockstep.Position
	targetAt time.Time
}

// fetches says that a follower is getting the snapshot at a position.
func (c *catchUps) fetches(follower ids.Replica, position lockstep.Position) {
	c.mu.Lock()
	defer c.mu.Unlock()
	u := &catchUp{after: position, fetching: true, startedAt: time.Now(), heardAt: time.Now()}
	if earlier := c.of[follower]; earlier != nil && earlier.after == position {
		u.startedAt = earlier.startedAt
	}
	c.of[follower] = u
}

// heard takes a follower's answer to a heartbeat or to entries.
func (c *catchUps) heard(m *pb.Message) {
	c.mu.Lock()
	defer c.mu.Unlock()
	u := c.of[ids.Replica(m.From)]
	if u == nil {
		return
	}
	u.heardAt = time.Now()
	acked := lockstep.Position(m.LogIndex)
	if m.Type != pb.ReplicateResp || m.Reject || acked < u.after {
		return
	}
	u.after, u.fetching = acked, false
	switch commit := c.log.CommitPosition(); {
	case acked >= commit, acked >= u.target && u.heardAt.Sub(u.targetAt) < c.electionTimeout:
		delete(c.of, ids.Replica(m.From))
	case acked >= u.target:
		u.target, u.targetAt = commit, u.heardAt
	}
}

// Needed is what this leader should keep for followers that are catching up from a snapshot: the log after a position,
// unless that is 0, and perhaps the present snapshot. It gives up a follower for whose position affordable is false.
func (e *Engine) Needed(affordable func(after lockstep.Position) bool) (after lockstep.Position, snapshot bool) {
	c, leads := e.messenger.catchUps, e.leader.leadsIn.Load() != 0
	c.mu.Lock()
	defer c.mu.Unlock()
	for follower, u := range c.of {
		patience := max(min(patienceFactor*u.heardAt.Sub(u.startedAt), maxPatience), 2*c.electionTimeout)
		if !leads || time.Since(u.heardAt) > patience || !affordable(u.after) {
			delete(c.of, follower)
		} else {
			snapshot = snapshot || u.fetching
			if after == 0 || u.after < after {
				after = u.after
			}
		}
	}
	return after, snapshot
}
