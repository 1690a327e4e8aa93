package core

import "time"

const (
	// stallTime is how long batches may wait with none getting through, beyond two round trips, while the leader still
	// counts as serving.
	stallTime = 3 * SweepInterval
	// outageTime without a commit, or without a sweep, may have sent clients looking for another leader.
	outageTime = 500 * time.Millisecond
)

// serving tells the sweeps in which a leader serves from those that the cluster's own trouble takes up. Only the first
// count against a client. An idle leader finds out before a verdict is due, because it logs the silence that leads to one.
type serving struct {
	// committing and releasing say that batches get through Raft, and through the service and confirmation. outage says
	// that clients may have left. All three are of the latest sweep.
	committing, releasing, outage bool
	sinceOutage                   time.Duration

	commits, releases stall
	// sweptAt is 0 before the term's first sweep.
	sweptAt time.Duration
}

func (t *serving) sweep(now, roundTrip time.Duration, s *sequencer) {
	uncommitted := t.commits.sweep(s.uncommitted() > 0, s.firstUncommitted) - 2*roundTrip
	unreleased := t.releases.sweep(s.unconfirmed() > 0, uint64(s.released)) - 2*roundTrip
	t.committing, t.releasing = uncommitted <= stallTime, unreleased <= stallTime
	t.outage = uncommitted >= outageTime || (t.sweptAt != 0 && now-t.sweptAt >= outageTime)
	t.sweptAt = now
	t.sinceOutage += SweepInterval
	if t.outage {
		t.sinceOutage = 0
	}
}

// stall measures how long work has waited for a count that stands still.
type stall struct {
	count uint64
	// waited counts sweeps, so a process that was frozen blames nothing else.
	waited time.Duration
}

func (s *stall) sweep(waiting bool, count uint64) time.Duration {
	s.waited += SweepInterval
	if !waiting || count != s.count {
		s.count, s.waited = count, 0
	}
	return s.waited
}
