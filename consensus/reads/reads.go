// Package reads lets any member serve a read that is not stale, and keeps its measure of lag up to date.
//
// Both rest on Raft's ReadIndex, by which a leader, with a majority behind it, names a position that covers all that
// has been committed. Raft answers all the questions that one member asks at a time in one round trip.
package reads

import (
	"context"
	"sync"
	"time"

	"github.com/lockstep-rsm/lockstep/consensus/core"
	"github.com/lockstep-rsm/lockstep/internal/ids"
)

// retryPause comes before a question is put to the same leader again.
const retryPause = 20 * time.Millisecond

// Reader may be used by any goroutine.
type Reader struct {
	// ReadIndex asks the leader once.
	ReadIndex func(ctx context.Context, timeout time.Duration) (ids.Position, error)
	// Leader returns the leader or 0, and a context that ends when that changes.
	Leader   func() (ids.Member, context.Context)
	Observed core.Guarded[core.Observation]
	Lag      core.Guarded[core.Lag]
	// ElectionTimeout bounds a probe, if it is above core.CatchUpTime.
	ElectionTimeout time.Duration
}

// Position returns one that covers all that was committed before the call, and that this member's log has reached.
// It fails at once if no leader is known, and otherwise after core.CatchUpTime.
func (r *Reader) Position(ctx context.Context) (ids.Position, bool) {
	if leader, _ := r.Leader(); leader == 0 {
		return 0, false
	}
	ctx, cancel := context.WithTimeout(ctx, core.CatchUpTime)
	defer cancel()
	return r.askLeader(ctx)
}

// CatchUp is AwaitCurrent within core.CatchUpTime. It fails at once if no leader is known.
func (r *Reader) CatchUp(ctx context.Context) bool {
	if leader, _ := r.Leader(); leader == 0 {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, core.CatchUpTime)
	defer cancel()
	return r.AwaitCurrent(ctx)
}

// AwaitCurrent reports whether this member has released the output of all that was committed before the call, by the
// time that the context ends.
func (r *Reader) AwaitCurrent(ctx context.Context) bool {
	asked := r.now()
	position, answered := r.askLeader(ctx)
	if !answered || r.Observed.Await(ctx, func(o *core.Observation) bool { return o.Released >= position }) != nil {
		return false
	}
	r.Lag.Read(func(l *core.Lag) { l.Probed(asked, position) })
	return true
}

// askLeader asks until it is answered, or the context ends. A question to a leader that has died is lost without a
// word, so it is withdrawn, and put again, whenever the leader changes.
func (r *Reader) askLeader(ctx context.Context) (position ids.Position, answered bool) {
	for !answered && ctx.Err() == nil {
		leader, tenure := r.Leader()
		asking, withdraw := context.WithCancel(ctx)
		detach := context.AfterFunc(tenure, withdraw)
		var retry <-chan time.Time
		if leader != 0 {
			var err error
			position, err = r.ReadIndex(asking, r.timeout())
			answered, retry = err == nil, time.After(retryPause) // a new leader drops the question until it has committed an entry
		}
		if !answered {
			select {
			case <-asking.Done():
			case <-retry:
			}
		}
		detach()
		withdraw()
	}
	return position, answered
}

func (r *Reader) timeout() time.Duration { return max(core.CatchUpTime, r.ElectionTimeout) }

func (r *Reader) now() time.Duration {
	return core.Get(r.Observed, func(o *core.Observation) time.Duration { return o.Now })
}

// Probe measures this member's lag until the context ends. No probe waits for the one before, which may have been lost.
func (r *Reader) Probe(ctx context.Context) {
	var probes sync.WaitGroup
	defer probes.Wait()
	for ctx.Err() == nil && r.Observed.Await(ctx, (*core.Observation).InTerm) == nil {
		_, tenure := r.Leader()
		probes.Go(func() {
			asked := r.now()
			if position, err := r.ReadIndex(ctx, r.timeout()); err == nil {
				r.Lag.Read(func(l *core.Lag) { l.Probed(asked, position) })
			}
		})
		select {
		case <-ctx.Done():
		case <-tenure.Done():
		case <-time.After(core.ProbeInterval):
		}
	}
}
