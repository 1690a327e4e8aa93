package core

import (
	"fmt"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/schema"
)

// lingerTimeout is how long a leader that shuts down waits for its followers to learn of it.
const lingerTimeout = 2 * time.Second

// agent is what the core knows of the ClusteredServiceAgent, beyond its progress.
type agent struct {
	node    *node
	nextAck uint64

	// One JoinLog is outstanding at most. Its image must not be removed meanwhile.
	joining   bool
	joinImage lockstep.Position
	installs  uint64
	joined    bool

	// stalled is how long entries have waited while the agent's work has stood at seenWork.
	stalled  time.Duration
	seenWork uint64

	terminated bool
	lingered   time.Duration
}

// join tells the agent where the log goes on, whenever that has changed.
func (a *agent) join() {
	raft := &a.node.Raft
	if !a.joining && a.installs != raft.installs {
		a.joining, a.joinImage, a.installs = true, raft.image, raft.installs
		a.node.command(control.JoinLog{Image: raft.image})
	}
}

func (a *agent) onAck(ack control.ServiceAck) {
	if ack.ID != a.nextAck {
		panic(fmt.Sprintf("consensus: expected ServiceAck %d, got %d", a.nextAck, ack.ID))
	}
	a.nextAck++
	switch ack.Kind {
	case control.AckStart:
		if a.joined {
			a.node.info("caught up from the leader's snapshot", "position", ack.Position)
		}
	case control.AckJoin:
		if !a.joined {
			a.node.out.Started = true
		}
		a.joining, a.joined = false, true
	case control.AckTermination:
		a.terminated = true
	}
}

func (a *agent) onAction(e control.ActionApplied) {
	if e.Request.Action != schema.ActionShutdown {
		return
	}
	n := a.node
	if n.Raft.firstLed != 0 && n.Raft.firstLed <= e.Term {
		n.info("the cluster is shutting down", "position", e.Position)
		n.command(control.TerminationPosition{Position: e.Position})
		return
	}
	// A shutdown from before this process saw a leader has been carried out already, and is only replayed.
	// Another JoinLog has the agent go on.
	a.installs = 0
}

func (a *agent) sweep(s Sample) {
	n := a.node
	if a.terminated {
		a.lingered += SweepInterval
		if n.leadership == nil || !s.HasPeers || a.lingered >= lingerTimeout {
			n.stop(ErrStopped)
		}
		return
	}
	applied, commit := n.Progress.Applied, n.config.Storage.CommitPosition()
	// The replay of what the log held at the start does not count as lag.
	if lag := n.config.Storage.LogBytes(max(applied, n.config.LogEnd), commit); lag > n.config.MaxLagBytes {
		n.stop(fmt.Errorf("the service is %d bytes behind the log, at position %d of %d, which is above max_lag_bytes; "+
			"the node stops before it fills its disk", lag, applied, commit))
	}
	a.stalled += SweepInterval
	if applied >= commit || s.Work != a.seenWork {
		a.stalled, a.seenWork = 0, s.Work
	}
}
