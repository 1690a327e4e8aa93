package consensus

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/core"
	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/confirm"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/measure"
)

// RaftView is the engine's Observer. It has a lock of its own, so that Raft never waits for the module.
type RaftView struct {
	link    *control.Link
	fail    func(error)
	elected func()
	// changed wakes the module's loop.
	changed chan struct{}
	commits commitTimer
	// confirmer is set by New, before any peer is let in.
	confirmer *confirmer

	mu    sync.Mutex
	state core.RaftState
	// tenure, unless it is nil, ends when the leader or the term changes, and when the term's first batch is committed.
	tenure    context.Context
	endTenure context.CancelFunc
}

// NewRaftView returns one that tells fail of the engine's failure, and elected of each change of leader.
func NewRaftView(link *control.Link, fail func(error), elected func()) *RaftView {
	return &RaftView{link: link, fail: fail, elected: elected, changed: make(chan struct{}, 1)}
}

// State is the latest that the engine has said.
func (v *RaftView) State() core.RaftState {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.state
}

// Leader returns the leader or 0, and a context that ends when the leader or the term changes. It also ends when the
// term's first batch is committed, since until then a leader may drop a follower's read without a word.
func (v *RaftView) Leader() (lockstep.MemberID, context.Context) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.tenure == nil {
		v.tenure, v.endTenure = context.WithCancel(context.Background())
	}
	return v.state.Leader, v.tenure
}

// CommitTimes has the time that each of this leader's batches took to be committed.
func (v *RaftView) CommitTimes() measure.Times { return v.commits.times.Read() }

// HasLed reports whether this run of the node has proposed a batch in a term. It remembers the latest such terms.
func (v *RaftView) HasLed(term lockstep.Term) bool {
	v.commits.mu.Lock()
	defer v.commits.mu.Unlock()
	return slices.Contains(v.commits.terms[:], term)
}

// LeaderChanged implements engine.Observer.
func (v *RaftView) LeaderChanged(term lockstep.Term, leader lockstep.MemberID) {
	v.mu.Lock()
	if term != v.state.Term || leader != v.state.Leader {
		v.renewTenure()
	}
	v.state.SetLeader(term, leader)
	v.mu.Unlock()
	v.elected()
	signal(v.changed)
}

// renewTenure is for a caller that holds the lock.
func (v *RaftView) renewTenure() {
	if v.tenure != nil {
		v.endTenure()
		v.tenure = nil
	}
}

// Committed implements engine.Observer. It wakes nobody unless something waits for room in the pipeline.
func (v *RaftView) Committed(entry []byte) {
	if term, number, ok := batch.Peek(entry); ok {
		v.commits.committed(term, number)
		v.mu.Lock()
		if term == v.state.Term && term > v.state.BatchTerm {
			v.renewTenure()
		}
		v.state.Commit(term, number)
		v.mu.Unlock()
	}
	signalIf(v.link.Awaited.Load(), v.changed)
}

// Reported implements engine.Observer.
func (v *RaftView) Reported(from ids.Replica, report confirm.Report) {
	v.confirmer.update(func(t *confirm.Tally) { t.Hear(from, report) })
}

// Installed implements engine.Observer.
func (v *RaftView) Installed(image lockstep.Position) {
	v.mu.Lock()
	v.state.Install(image)
	v.mu.Unlock()
	signal(v.changed)
}

// Failed implements engine.Observer.
func (v *RaftView) Failed(err error) { v.fail(err) }

// commitTimer times a leader's batches from their first proposal to their first commit.
type commitTimer struct {
	times measure.Histogram

	mu       sync.Mutex
	inFlight [core.MaxUnapplied]timedBatch
	// terms are those of the proposals, newest first.
	terms [64]lockstep.Term
}

type timedBatch struct {
	term     lockstep.Term
	number   uint64
	proposed time.Time
}

func (t *commitTimer) proposed(term lockstep.Term, number uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.inFlight[number%core.MaxUnapplied] = timedBatch{term: term, number: number, proposed: time.Now()}
	if term != t.terms[0] {
		copy(t.terms[1:], t.terms[:])
		t.terms[0] = term
	}
}

func (t *commitTimer) committed(term lockstep.Term, number uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if b := &t.inFlight[number%core.MaxUnapplied]; b.term == term && b.number == number && !b.proposed.IsZero() {
		t.times.Since(b.proposed)
		*b = timedBatch{}
	}
}
