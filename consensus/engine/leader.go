package engine

import (
	"sync/atomic"
	"time"

	"github.com/lni/dragonboat/v4/raftio"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/ids"
)

// leaderWatch is what this node has heard of a leader. It is dragonboat's raftio.IRaftEventListener.
type leaderWatch struct {
	self     ids.Replica
	timeout  time.Duration
	observer Observer
	started  time.Time

	// leadsIn is the term that this node leads, or 0.
	leadsIn atomic.Uint64
	// The latest message that only a leader sends was from leader, in term, at heardAt since started.
	leader, term atomic.Uint64
	heardAt      atomic.Int64
	// arrived is the last entry that a leader has sent, and that Raft is expected to store.
	arrived atomic.Uint64
	// highestTerm is that of any such message. The log may not have it yet.
	highestTerm atomic.Uint64
}

func (w *leaderWatch) LeaderUpdated(info raftio.LeaderInfo) {
	leader := ids.Replica(info.LeaderID)
	if leader == w.self {
		w.leadsIn.Store(info.Term)
	} else {
		w.leadsIn.Store(0)
	}
	w.observer.LeaderChanged(lockstep.Term(info.Term), leader.Member())
}

func (w *leaderWatch) heard(leader, term uint64) {
	raise(&w.highestTerm, term)
	w.leader.Store(leader)
	w.term.Store(term)
	w.heardAt.Store(int64(time.Since(w.started)))
	// A leader's Raft may be waiting for the disk, and would not say for a long time that it has been replaced.
	if led := w.leadsIn.Load(); led != 0 && led < term && w.leadsIn.CompareAndSwap(led, 0) {
		w.observer.LeaderChanged(lockstep.Term(term), ids.Replica(leader).Member())
	}
}

// silence is the time since a leader was last heard, or since the start.
func (w *leaderWatch) silence() time.Duration {
	return time.Since(w.started) - time.Duration(w.heardAt.Load())
}

// inTouch does not go by Raft's own belief, since a non-voter never gives its leader up.
func (w *leaderWatch) inTouch() ids.Replica {
	switch {
	case w.leadsIn.Load() != 0:
		return w.self
	case w.silence() < w.timeout:
		return ids.Replica(w.leader.Load())
	}
	return 0
}
