package consensus

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/schema"
)

const (
	// lingerTimeout is how long a leader that shuts down waits for its followers to learn of it.
	lingerTimeout = 2 * time.Second
	// imagingPatience multiplies the stall timeout for a service that writes or loads an image. It may well
	// encode a large state in memory before it writes a byte.
	imagingPatience = 10
)

// agentState is what the module knows of its agent.
type agentState struct {
	progress control.Progress
	nextAck  uint64
	unsent   []control.Command
	started  chan struct{}
	waiters  []*waiter

	// One JoinLog is outstanding at most. Its image must not be pruned meanwhile.
	joining   bool
	joinImage ids.Position
	installs  uint64
	joined    bool

	// lastSnapshot is where one was last attempted, so that a failing one is not tried without pause.
	lastSnapshot ids.Position
	// wanted is the image that another member has been told to take, until this one has a copy.
	wanted delegatedImage
	// lagFrom is the end of the log at the start. The replay up to there does not count as lag.
	lagFrom ids.Position
	// replayThrough is what was known to be confirmed at the start. No reader is served before the replay has been checked that far.
	replayThrough ids.Position
	// stalled is how long entries have waited while the agent's work has stood at seenWork.
	stalled  time.Duration
	seenWork uint64

	terminated bool
	lingered   time.Duration
}

type waiter struct {
	position ids.Position
	reached  chan struct{}
}

// flushCommands never waits for the agent. What does not fit is sent on a later step.
func (m *Module) flushCommands() {
	for a := &m.agent; len(a.unsent) > 0; a.unsent = a.unsent[1:] {
		select {
		case m.link.Commands <- a.unsent[0]:
		default:
			return
		}
	}
}

func (m *Module) command(c control.Command) {
	m.agent.unsent = append(m.agent.unsent, c)
	signal(m.view.changed)
}

func (m *Module) joinAgent(state raftState) {
	if a := &m.agent; !a.joining && a.installs != state.installs {
		a.joining, a.joinImage, a.installs = true, state.image, state.installs
		m.command(control.JoinLog{Image: state.image})
	}
}

func (m *Module) onEvent(event control.Event, state raftState) {
	switch e := event.(type) {
	case control.ServiceAck:
		m.onServiceAck(e)
	case control.ActionApplied:
		m.onActionApplied(e, state)
	case control.LeadershipStarted:
		if l := m.leading(e.Term); l != nil {
			m.takeLimits(l, e)
			l.start(e)
			m.readiness.lead(time.Now())
		}
	case control.SessionConnected:
		if l := m.leading(e.Term); l != nil {
			m.onSessionConnected(l, e)
		}
	case control.SessionRemoved:
		if l := m.leading(e.Term); l != nil {
			l.removeSession(e.Session)
		}
	}
}

func (m *Module) onServiceAck(ack control.ServiceAck) {
	a := &m.agent
	if ack.ID != a.nextAck {
		panic(fmt.Sprintf("consensus: expected ServiceAck %d, got %d", a.nextAck, ack.ID))
	}
	a.nextAck++
	switch ack.Kind {
	case control.AckStart:
		if a.joined {
			m.logger.Info("caught up from the leader's snapshot", "position", ack.Position)
		}
	case control.AckJoin:
		if a.joining = false; !a.joined {
			a.joined = true
			close(a.started)
		}
	case control.AckSnapshot:
		if a.lastSnapshot = ack.Position; ack.Err != nil && !errors.Is(ack.Err, control.ErrDeferred) {
			m.logger.Warn("a snapshot failed, so the log is not trimmed", "position", ack.Position, "error", ack.Err)
		}
		signal(m.tidy)
	case control.AckRequested:
		a.waiters = slices.DeleteFunc(a.waiters, func(w *waiter) bool {
			if w.position <= ack.Position {
				close(w.reached)
			}
			return w.position <= ack.Position
		})
	case control.AckTermination:
		a.terminated = true
	}
}

func (m *Module) onActionApplied(e control.ActionApplied, state raftState) {
	if l := m.leading(e.Term); l != nil {
		l.finishAction(e)
	}
	if taker := e.Request.Taker; taker != 0 && taker != m.member {
		m.agent.lastSnapshot, m.agent.wanted = e.Position, delegatedImage{position: e.Position, taker: taker, digest: e.Digest}
		signal(m.tidy)
	}
	if e.Request.Action == schema.ActionSnapshot && e.Request.Taker == 0 && e.Err == nil {
		m.onImageTaken(e.Position)
	}
	if e.Request.Action != schema.ActionShutdown {
		return
	}
	// A shutdown from before this process saw a leader has been carried out already, and is only replayed.
	if state.firstLiveTerm != 0 && state.firstLiveTerm <= e.Term {
		m.logger.Info("the cluster is shutting down", "position", e.Position)
		m.command(control.TerminationPosition{Position: e.Position})
	} else {
		m.agent.installs = 0
	}
}

// watchAgent runs once a sweep.
func (m *Module) watchAgent() {
	a := &m.agent
	if a.terminated {
		if a.lingered += sweepInterval; m.leadership == nil || !m.raft.HasPeers() || a.lingered >= lingerTimeout {
			m.stop(ErrStopped)
		}
		return
	}
	applied, commit, work := a.progress.Applied, m.log.CommitPosition(), m.work(a.progress)
	if lag := m.log.Bytes(max(applied, a.lagFrom), commit); lag > m.config.MaxLagBytes {
		m.stop(fmt.Errorf("the service is %d bytes behind the log, at position %d of %d, which is above max_lag_bytes; "+
			"the node stops before it fills its disk", lag, applied, commit))
	}
	if a.stalled += sweepInterval; applied >= commit || work != a.seenWork {
		a.stalled, a.seenWork = 0, work
	}
	patience := m.config.StallTimeout
	if a.progress.Imaging {
		patience *= imagingPatience
	}
	switch l := m.leadership; {
	case l == nil:
	case a.stalled >= patience:
		m.setStuck("the service makes no progress")
	case a.progress.Imaging && !a.joining && a.progress.Term != l.term && len(m.otherVoters()) > 0:
		m.setStuck("this node was elected in the middle of a snapshot")
	default:
		m.setStuck("")
	}
}

// work changes whenever the agent gets anything done.
func (m *Module) work(p control.Progress) uint64 {
	work := uint64(p.Applied) + m.link.Pulse.Load()
	if p.Imaging {
		work += m.images.Written()
	}
	return work
}

// WaitApplied returns once the service has applied a position.
func (m *Module) WaitApplied(ctx context.Context, position ids.Position) error {
	w := &waiter{position: position, reached: make(chan struct{})}
	m.mu.Lock()
	m.agent.waiters = append(m.agent.waiters, w)
	m.command(control.RequestAck{Position: position})
	m.mu.Unlock()
	select {
	case <-w.reached:
		return nil
	case <-m.ctx.Done():
		return context.Cause(m.ctx)
	case <-ctx.Done():
		m.mu.Lock()
		defer m.mu.Unlock()
		m.agent.waiters = slices.DeleteFunc(m.agent.waiters, func(other *waiter) bool { return other == w })
		return ctx.Err()
	}
}
