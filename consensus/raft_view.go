package consensus

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/ids"
)

// raftState is the latest that the engine has said.
type raftState struct {
	term   ids.Term
	leader ids.Member
	// firstLiveTerm is the first in which this process has seen a leader, or 0.
	firstLiveTerm ids.Term
	// elections counts the terms in which it has, of which lastLiveTerm is the latest.
	elections    uint64
	lastLiveTerm ids.Term
	// The batch that was committed last. It need not pass the fence; it only paces the sequencer.
	batchTerm   ids.Term
	batchNumber uint64
	// installs counts the times that the log was given a new start, the last of them at image.
	installs uint64
	image    ids.Position
}

// raftView is the engine's Observer. It has a lock of its own, so that Raft never waits for the module.
type raftView struct {
	changed chan struct{}
	fail    func(error)
	// elected, if set, hears of each change of leader.
	elected func()
	// awaited is set while input waits for room in the pipeline. Otherwise a commit wakes nobody.
	awaited *atomic.Bool
	commits commitTimer

	mu    sync.Mutex
	state raftState
	// reign, unless it is nil, ends when the leader or the term changes.
	reign    context.Context
	endReign context.CancelFunc
}

func (v *raftView) get() raftState {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.state
}

// askLeader reports whether ask has succeeded. A question to a leader that has died is lost without a word, so
// it is withdrawn, and put again, whenever the leader changes. If none is known at first, it is not waited for.
func (v *raftView) askLeader(ctx context.Context, ask func(context.Context) error) bool {
	for first := true; ctx.Err() == nil; first = false {
		v.mu.Lock()
		if v.reign == nil {
			v.reign, v.endReign = context.WithCancel(context.Background())
		}
		reign, leader := v.reign, v.state.leader
		v.mu.Unlock()
		if leader == 0 && first {
			return false
		}
		asking, withdraw := context.WithCancel(ctx)
		stop := context.AfterFunc(reign, withdraw)
		answered := leader != 0 && ask(asking) == nil
		if leader == 0 {
			<-asking.Done()
		} else if !answered {
			pause(asking, probeRetry) // a new leader drops the question until it has committed an entry
		}
		stop()
		withdraw()
		if answered {
			return true
		}
	}
	return false
}

func (v *raftView) LeaderChanged(term ids.Term, leader ids.Member) {
	v.mu.Lock()
	if v.reign != nil && (term != v.state.term || leader != v.state.leader) {
		v.endReign()
		v.reign = nil
	}
	v.state.term, v.state.leader = term, leader
	if leader != 0 && v.state.firstLiveTerm == 0 {
		v.state.firstLiveTerm = term
	}
	if leader != 0 && term > v.state.lastLiveTerm {
		v.state.elections, v.state.lastLiveTerm = v.state.elections+1, term
	}
	v.mu.Unlock()
	if v.elected != nil {
		v.elected()
	}
	signal(v.changed)
}

func (v *raftView) Committed(entry []byte) {
	term, number, ok := batch.Peek(entry)
	if ok {
		v.commits.committed(term, number)
	}
	v.mu.Lock()
	if ok && term >= v.state.batchTerm {
		v.state.batchTerm, v.state.batchNumber = term, number
	}
	v.mu.Unlock()
	if v.awaited.Load() {
		signal(v.changed)
	}
}

func (v *raftView) Installed(image ids.Position) {
	v.mu.Lock()
	v.state.installs++
	v.state.image = image
	v.mu.Unlock()
	signal(v.changed)
}

func (v *raftView) Failed(err error) { v.fail(err) }
