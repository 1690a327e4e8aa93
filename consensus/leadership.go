package consensus

import (
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/lockstep-rsm/lockstep/consensus/engine"
	"github.com/lockstep-rsm/lockstep/internal/auth"
	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/confirm"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/ids"
)

// leadership is all that the module keeps for one term that it leads. None of it outlives the term.
type leadership struct {
	term      ids.Term
	sequencer *sequencer
	// ended is closed when the term is over for this node.
	ended chan struct{}
	// successor is where its clients are then sent, if it ended in a handover.
	successor ids.Member

	sessions map[ids.Session]*session
	// connections holds them all, by the request number of their Connect.
	connections map[uint64]*connection
	lastRequest uint64
	// inForce is the limits, which each connection's goroutines read.
	inForce atomic.Pointer[batch.Limits]
	// window is how many unsequenced bytes each connection may send.
	window  atomic.Uint64
	actions []*action
	// lastTicket is the number of the latest admin's request to arrive, and takenTickets the highest taken of each kind.
	lastTicket   uint64
	takenTickets map[auth.Action]uint64
	// taker counts through the peers to the one that takes automatic snapshots. It moves on when that
	// one fails; failedTakers is how many have since the last image.
	taker, failedTakers int

	// unfenced is how long the oldest batch in flight, numbered unfencedBatch, has been so.
	unfenced      time.Duration
	unfencedBatch uint64
	// sinceReturn is the time since a session from before the term last came back for the first time.
	sinceReturn time.Duration
	// sweptBatches is how many batches had been made at the last sweep.
	sweptBatches uint64
}

// leading returns the leadership if it is that of a term.
func (m *Module) leading(term ids.Term) *leadership {
	if l := m.leadership; l != nil && l.term == term {
		return l
	}
	return nil
}

func (m *Module) followLeader(state raftState) {
	if (state.term == m.term && state.leader == m.leader) || m.ctx.Err() != nil {
		return
	}
	m.resign()
	m.term, m.leader = state.term, state.leader
	m.confirmer.setLeader(m.leader)
	if m.leader != 0 && len(m.peers()) > 0 {
		m.logger.Info("a leader was elected", "leader", m.leader, "term", m.term)
	}
	if m.leader != 0 {
		m.endSuccession()
	}
	if m.leader != m.member || m.diverged() {
		return
	}
	m.handover.steppedAside = false
	signal(m.time.wake)
	opening := batch.NewLeadershipTerm{Leader: m.member, Seed: rand.Uint64(), Incarnation: m.cluster.Incarnation, Limits: m.config.Limits}
	opening.AppVersion, opening.Inherited = m.config.AppVersions.Newest, m.config.Inherited
	if accepted := m.raft.Accepted(); accepted.Term != 0 {
		opening.AbandonsTerm, opening.Inherited = accepted.Term, accepted.Shared
	}
	m.leadership = &leadership{
		term: m.term, sequencer: newSequencer(m.term, opening), ended: make(chan struct{}),
		sessions: map[ids.Session]*session{}, connections: map[uint64]*connection{}, takenTickets: map[auth.Action]uint64{},
	}
	m.confirmer.read((*confirm.Tally).BeginTerm)
	m.leadership.sequencer.nextRecord = m.confirmer.nextRecord
	m.leadership.setLimits(opening.Limits)
	m.leadership.sequencer.held = m.lowOnSpace.Load()
}

func (m *Module) resign() {
	if l := m.leadership; l != nil {
		m.leadership = nil
		m.link.Awaited.Store(false)
		l.successor, m.handover.stuck = m.handover.successor, ""
		close(l.ended)
		for _, c := range l.connections {
			if l.successor != 0 {
				c.stopReading()
			} else {
				c.abort()
			}
		}
	}
}

// start opens ingress, now that this node's service has caught up with the term.
func (l *leadership) start(e control.LeadershipStarted) {
	l.sequencer.started, l.sequencer.suspended = true, e.Suspended
	for _, s := range e.Sessions {
		l.session(s).grace = failoverGrace
	}
}

// propose sends what the sequencer has ready. It is called by whichever goroutine has just brought
// input or made room, so that a lone message is not handed from one to another first.
func (m *Module) propose(l *leadership) {
	// Set before the look at the pipeline, so that any room made after that wakes the loop.
	m.link.Awaited.Store(true)
	s, progress := l.sequencer, m.link.Progress()
	now, known := m.time.now(progress.Time)
	// A build whose replay may yet differ leaves the log as the build before it can read it.
	if !known || m.diverged() || (s.nextNumber == 0 && progress.Applied < engine.LastProposal(m.log, m.agent.lagFrom)) {
		return
	}
	if state := m.view.get(); state.batchTerm == l.term {
		s.committed(state.batchNumber)
	}
	s.applied(progress)
	s.released = m.link.Output.Released()
	for entry := s.next(now); entry != nil; entry = s.next(now) {
		m.view.commits.proposed(l.term, s.nextNumber-1)
		m.raft.Propose(entry)
	}
	m.link.Awaited.Store(s.hasInput() || s.awaitsConfirmation())
}

// recordIfIdle runs once a sweep. What has been confirmed rides in the next batch, and gets its own if none comes.
func (m *Module) recordIfIdle(l *leadership) {
	if s := l.sequencer; s.nextNumber == l.sweptBatches {
		m.confirmer.read(func(t *confirm.Tally) { s.tick = s.tick || t.HasUnrecorded() })
	}
	l.sweptBatches = l.sequencer.nextNumber
}

// retryBatches proposes again what Raft seems to have dropped: the agent has read all that was
// committed, and the oldest batch was not in it. If it was only slow, the fence skips the copies.
func (m *Module) retryBatches(l *leadership) {
	inFlight := l.sequencer.inFlight
	if len(inFlight) == 0 || inFlight[0].number != l.unfencedBatch {
		l.unfenced, l.unfencedBatch = 0, l.sequencer.nextNumber-uint64(len(inFlight))
		return
	}
	if l.unfenced += sweepInterval; l.unfenced < m.config.Engine.ElectionTimeout || m.agent.progress.Applied < m.log.CommitPosition() {
		return
	}
	l.unfenced = 0
	for _, p := range inFlight {
		m.raft.Propose(p.entry)
	}
}

func (l *leadership) requestAction(request batch.ClusterActionRequest) *action {
	a := &action{request: request, applied: make(chan control.ActionApplied, 1)}
	l.actions = append(l.actions, a)
	l.sequencer.actions = append(l.sequencer.actions, a)
	return a
}

// finishAction relies on actions being sequenced, and so applied, in the order of their requests.
func (l *leadership) finishAction(e control.ActionApplied) {
	if e.Request.Change != nil {
		l.setLimits(e.Config.Limits)
	}
	if len(l.actions) > 0 && l.actions[0].number == e.Number {
		l.actions[0].applied <- e
		l.actions = slices.Delete(l.actions, 0, 1)
	}
}
