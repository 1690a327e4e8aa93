// Package reads lets any member serve a read that is not stale, and keeps its measure of lag up to date.
//
// Both rest on Raft's ReadIndex, by which a leader, with a majority behind it, names a position that covers all that
// has been committed.
package reads

import (
	"context"
	"sync"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/core"
)

// retryPause comes before a question is put to the same leader again, and between two rounds that overlap.
const retryPause = 20 * time.Millisecond

// Config is what a Reader is made of.
type Config struct {
	// ReadIndex asks the leader once.
	ReadIndex func(ctx context.Context, timeout time.Duration) (lockstep.Position, error)
	// Leader returns the leader or 0, and a context that ends when that changes, or when a new leader begins to answer.
	Leader   func() (lockstep.MemberID, context.Context)
	Observed core.Guarded[core.Observation]
	Lag      core.Guarded[core.Lag]
	// ElectionTimeout bounds a probe, if it is above core.CatchUpTime.
	ElectionTimeout time.Duration
}

// Reader may be used by any goroutine, while Run is running.
type Reader struct {
	config Config

	mu sync.Mutex
	// next is the round that callers of AwaitCurrent join, or nil. wanted is signalled when there is one.
	next   *round
	wanted chan struct{}
}

// round is one question to the leader, and one wait for its answer's position, which a crowd of readers shares.
type round struct {
	// current is set before done is closed.
	current bool
	done    chan struct{}
}

// New returns a Reader that waits for Run.
func New(c Config) *Reader { return &Reader{config: c, wanted: make(chan struct{}, 1)} }

// Position returns one that covers all that was committed before the call, and that this member's log has reached.
// It fails at once if no leader is known, and otherwise after core.CatchUpTime.
func (r *Reader) Position(ctx context.Context) (lockstep.Position, bool) {
	if leader, _ := r.config.Leader(); leader == 0 {
		return 0, false
	}
	ctx, cancel := context.WithTimeout(ctx, core.CatchUpTime)
	defer cancel()
	return r.askLeader(ctx)
}

// CatchUp is AwaitCurrent within core.CatchUpTime. It fails at once if no leader is known.
func (r *Reader) CatchUp(ctx context.Context) bool {
	if leader, _ := r.config.Leader(); leader == 0 {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, core.CatchUpTime)
	defer cancel()
	return r.AwaitCurrent(ctx)
}

// AwaitCurrent reports whether this member has released the output of all that was committed before the call, by the
// time that the context ends.
func (r *Reader) AwaitCurrent(ctx context.Context) bool {
	for {
		joined := r.joinNextRound()
		select {
		case <-ctx.Done():
			return false
		case <-joined.done:
			if joined.current {
				return true
			}
		}
	}
}

// joinNextRound returns one that has not begun, so its question comes after the call.
func (r *Reader) joinNextRound() *round {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.next == nil {
		r.next = &round{done: make(chan struct{})}
		r.wanted <- struct{}{} // Run took the signal before it took the round before
	}
	return r.next
}

// Run plays the rounds, and measures this member's lag, until the context ends.
func (r *Reader) Run(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() { r.probe(ctx) })
	for {
		select {
		case <-ctx.Done():
			return
		case <-r.wanted:
		}
		r.mu.Lock()
		begun := r.next
		r.next = nil
		r.mu.Unlock()
		running.Go(func() { r.play(ctx, begun) })
		// The next round does not wait long for this one, whose question may have been lost.
		select {
		case <-begun.done:
		case <-time.After(retryPause):
		}
	}
}

func (r *Reader) play(ctx context.Context, begun *round) {
	defer close(begun.done)
	ctx, cancel := context.WithTimeout(ctx, 2*r.timeout())
	defer cancel()
	asked := r.now()
	position, answered := r.askLeader(ctx)
	if answered && r.config.Observed.Await(ctx, func(o *core.Observation) bool { return o.Released >= position }) == nil {
		r.config.Lag.Read(func(l *core.Lag) { l.Probed(asked, position) })
		begun.current = true
	}
}

// askLeader asks until it is answered, or the context ends. A question to a leader that has died is lost without a
// word, so it is withdrawn, and put again, whenever the leader changes.
func (r *Reader) askLeader(ctx context.Context) (position lockstep.Position, answered bool) {
	for !answered && ctx.Err() == nil {
		leader, tenure := r.config.Leader()
		asking, withdraw := context.WithCancel(ctx)
		detach := context.AfterFunc(tenure, withdraw)
		var retry <-chan time.Time
		if leader != 0 {
			var err error
			position, err = r.config.ReadIndex(asking, r.timeout())
			answered = err == nil
			if !answered {
				retry = time.After(retryPause) // a new leader drops the question until it has committed an entry
			}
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

func (r *Reader) timeout() time.Duration { return max(core.CatchUpTime, r.config.ElectionTimeout) }

func (r *Reader) now() time.Duration {
	return core.Get(r.config.Observed, func(o *core.Observation) time.Duration { return o.Now })
}

// probe asks the leader at a steady pace. No question waits for the one before, which may have been lost.
func (r *Reader) probe(ctx context.Context) {
	var probes sync.WaitGroup
	defer probes.Wait()
	for ctx.Err() == nil && r.config.Observed.Await(ctx, (*core.Observation).InTerm) == nil {
		_, tenure := r.config.Leader()
		probes.Go(func() {
			asked := r.now()
			if position, err := r.config.ReadIndex(ctx, r.timeout()); err == nil {
				r.config.Lag.Read(func(l *core.Lag) { l.Probed(asked, position) })
			}
		})
		select {
		case <-ctx.Done():
		case <-tenure.Done():
		case <-time.After(core.ProbeInterval):
		}
	}
}
