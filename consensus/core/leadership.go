package core

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/confirm"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/liveconfig"
	"github.com/lockstep-rsm/lockstep/internal/safeguard"
)

// leadership is all that the core keeps for one term that it leads. None of it outlives the term.
type leadership struct {
	node      *node
	tally     *confirm.Tally
	term      lockstep.Term
	sequencer *sequencer
	ended     bool

	sessions map[lockstep.SessionID]*session
	// connections holds them all, by the request number of their Connect.
	connections map[uint64]*Connection
	lastRequest uint64
	// waiting counts each principal's connections that have no session.
	waiting   map[string]int
	throttles throttles
	// limits are those in force. They come from the agent's events, in the order of the log, so a client is never
	// told of a limit before its session's replicated state allows for it.
	limits *lockstep.Limits
	// window is how many unsequenced bytes each connection may send.
	window  int
	actions []*Action
	takers  takers

	// oldestBatch is the number of the oldest batch in flight, and oldestAge how long it has been that.
	oldestBatch uint64
	oldestAge   time.Duration
	// serving decides which sweeps count towards the sessions' timeouts, and served is the sum of those that did for all.
	serving serving
	served  time.Duration
	// crowdWait is how much longer the verdicts on clients that have yet to find this leader are put off.
	crowdWait time.Duration
	// sweptBatches is how many batches had been made at the last sweep.
	sweptBatches uint64
	sweptAt      time.Duration
}

func newLeadership(n *node, tally *confirm.Tally) *leadership {
	c := &n.config
	opening := batch.NewLeadershipTerm{
		Leader: n.self, Seed: c.Random(), Incarnation: c.Cluster.Incarnation, Limits: c.Limits, AppVersion: c.AppVersion, Inherited: c.Inherited,
	}
	if term, shared := c.Storage.AcceptedLoss(); term != 0 {
		opening.AbandonsTerm, opening.Inherited = term, shared
	}
	l := &leadership{
		node: n, tally: tally, term: n.Raft.Term, sequencer: newSequencer(n.Raft.Term, opening, c.MaxLagBytes, &n.out),
		sessions: map[lockstep.SessionID]*session{}, connections: map[uint64]*Connection{}, waiting: map[string]int{},
		throttles: throttles{byPrincipal: map[string]*throttle{}}, sweptAt: n.Now,
	}
	l.sequencer.nextRecord, l.sequencer.held = tally.NextRecord, n.lowOnSpace
	l.setLimits(opening.Limits)
	return l
}

// start opens ingress, now that this member's service has caught up with the term.
func (l *leadership) start(e control.LeadershipStarted) {
	if e.Unfit != nil {
		l.node.warn("the limits in this node's config were not taken, and those from before stay", "reason", e.Unfit)
	}
	l.configure(e.Config)
	l.sequencer.started, l.sequencer.suspended = true, e.Suspended
	for _, s := range e.Sessions {
		l.session(s).grace = failoverGrace
	}
}

// end sends the clients to the successor, if the term ends in a handover.
func (l *leadership) end(successor lockstep.MemberID) {
	l.ended = true
	for _, c := range l.connectionsInOrder() {
		if successor != 0 {
			c.Successor = successor
			c.notify(Redirected)
		} else {
			c.notify(Aborted)
		}
	}
	for _, a := range l.actions {
		a.done, a.err = true, ErrDeposed
		if a.number == 0 {
			a.err = &NotLeader{} // it is in no batch, so even a shutdown may be asked for again
		}
	}
}

// connectionsInOrder keeps the order of a map from reaching the output, or a simulation could not be repeated.
func (l *leadership) connectionsInOrder() []*Connection {
	return slices.SortedFunc(maps.Values(l.connections), byRequest)
}

func byRequest(a, b *Connection) int { return cmp.Compare(a.connect.Request, b.connect.Request) }

func (l *leadership) configure(config *liveconfig.State) {
	l.setLimits(config.Limits)
	l.throttles.configure(config)
}

func (l *leadership) setLimits(limits lockstep.Limits) {
	if l.limits != nil && *l.limits == limits {
		return
	}
	l.limits, l.sequencer.limits = &limits, limits
	for _, c := range l.connectionsInOrder() {
		if c.session != nil {
			c.setLimits(l.limits)
			c.notify(LimitsChanged)
		}
	}
	l.sequencer.overdraft.resize(limits)
}

// propose makes no batch until cluster time is known.
func (l *leadership) propose(now int64, known bool) {
	n, s := l.node, l.sequencer
	// A build whose replay may yet differ leaves the log as the build before it can read it.
	if !known || (s.nextNumber == 0 && n.Progress.Applied < n.config.Storage.LastProposal(n.config.LogEnd)) {
		return
	}
	s.pipeline.observe(n.Now, n.roundTrip)
	l.trackBatches()
	for entry := s.next(now); entry != nil; entry = s.next(now) {
		n.out.Proposals = append(n.out.Proposals, Proposal{Term: l.term, Number: s.nextNumber - 1, Entry: entry})
	}
}

// trackBatches tells the sequencer how far its batches have been committed, applied and released.
func (l *leadership) trackBatches() {
	n, s := l.node, l.sequencer
	if n.Raft.BatchTerm == l.term {
		s.committed(n.Raft.batchNumber)
	}
	s.applied(n.Progress)
	s.released = n.Released
}

func (l *leadership) sweep() {
	if l.node.turnsClientsAway() {
		l.dismissClients()
		return
	}
	s := l.sequencer
	s.pipeline.observe(l.node.Now, l.node.roundTrip)
	l.trackBatches()
	s.scheduler.sweep(l.connections)
	if elapsed := l.node.Now - l.sweptAt; elapsed > 0 {
		l.sweptAt = l.node.Now
		l.throttles.sweep(elapsed, &s.scheduler)
		l.measureTraffic(elapsed)
	}
	l.retryBatches()
	l.judgeSessions()
	// What has been confirmed is recorded in the next batch, and gets one of its own if none has come for a sweep.
	if s.nextNumber == l.sweptBatches && l.tally.HasUnrecorded() {
		s.tick = true
	}
	l.sweptBatches = s.nextNumber
}

// dismissClients has them look for another leader. None is judged meanwhile, and if the disk comes round in this term
// they have as long to return as after a failover.
func (l *leadership) dismissClients() {
	for _, c := range l.connectionsInOrder() {
		c.notify(Aborted)
	}
	for _, s := range l.sessions {
		s.grace = failoverGrace
	}
}

// retryBatches proposes again what Raft seems to have dropped: the agent has read all that is in the log, and the
// oldest batch was not in it. If only the log's write was slow, the fence skips the copies. Copies of what
// merely waits for its commit would swamp a slow link.
func (l *leadership) retryBatches() {
	n, inFlight := l.node, l.sequencer.inFlight
	if len(inFlight) == 0 || inFlight[0].number != l.oldestBatch {
		l.oldestAge, l.oldestBatch = 0, l.sequencer.nextNumber-uint64(len(inFlight))
		return
	}
	l.oldestAge += SweepInterval
	end := n.config.Storage.CommitPosition()
	if !safeguard.Removed(safeguard.Fence) {
		end = max(end, n.config.Storage.LastProposal(math.MaxUint64))
	}
	if l.oldestAge < n.config.ElectionTimeout || n.Progress.Applied < end {
		return
	}
	l.oldestAge = 0
	for _, p := range inFlight {
		n.out.Proposals = append(n.out.Proposals, Proposal{Term: l.term, Number: p.number, Entry: p.entry, Repeated: true})
	}
}

// Action is a ClusterActionRequest on its way.
type Action struct {
	request batch.ClusterActionRequest
	// number is that of its batch, and 0 until it is in one.
	number  uint64
	done    bool
	applied control.ActionApplied
	err     error
}

// Done reports whether this member has applied the action, or has ceased to lead.
func (a *Action) Done() bool { return a.done }

// Result is for an action that is done. It does not change after that.
func (a *Action) Result() (control.ActionApplied, error) { return a.applied, a.err }

func (l *leadership) requestAction(request batch.ClusterActionRequest) *Action {
	a := &Action{request: request}
	l.actions = append(l.actions, a)
	l.sequencer.actions = append(l.sequencer.actions, a)
	return a
}

// finishAction relies on actions being sequenced, and so applied, in the order of their requests.
func (l *leadership) finishAction(e control.ActionApplied) {
	if e.Request.Change != nil {
		l.configure(e.Config.State)
	}
	if len(l.actions) > 0 && l.actions[0].number == e.Number {
		l.actions[0].done, l.actions[0].applied = true, e
		l.actions = slices.Delete(l.actions, 0, 1)
	}
}
