// Package failover replaces a leader whose process has gone, without waiting for an election timeout.
//
// A follower has lost its leader if that has hung up, and then refuses a call or says that it does not lead. One
// follower cannot tell that from a broken link. So it asks the other voters, and nobody stands for election unless a
// majority has lost the leader, each by its own evidence. Until then Raft is told nothing. The answers also say whose
// log is longest, so that one member stands, and wins.
//
// A leader that still runs may also ask for an election. Its word then takes the place of the evidence, for each member whose service and disks keep up.
// Its entries keep coming meanwhile, so the candidate's log may fall short after all, which costs an election timeout.
//
// This only decides when an election begins. Raft and the rules of doubt decide who may win it. Whatever fails here
// is left to the election timeout, as is a leader that only falls silent.
package failover

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/core"
	"github.com/lockstep-rsm/lockstep/consensus/engine"
	"github.com/lockstep-rsm/lockstep/consensus/members"
	"github.com/lockstep-rsm/lockstep/consensus/peer"
	"github.com/lockstep-rsm/lockstep/internal/dial"
	"github.com/lockstep-rsm/lockstep/internal/ids"
)

// Config is what a Detector is made of.
type Config struct {
	Self            ids.Replica
	ElectionTimeout time.Duration
	Raft            Raft
	InDoubt         func() bool
	Health          core.Guarded[core.Health]
	// AwaitHangUps returns the peers that have ended their streams of Raft's messages.
	AwaitHangUps func(context.Context) map[ids.Replica]bool
	// Leader returns the leader or 0, and a context that ends when that changes.
	Leader func() (lockstep.MemberID, context.Context)
	Dial   peer.Dialer
	Logger *slog.Logger
}

// Raft is an *engine.Engine, where the methods are explained.
type Raft interface {
	Membership() (members.Membership, <-chan struct{})
	Term() lockstep.Term
	IsFit() bool
	LeaderInTouch() ids.Replica
	LastHeard() engine.Heard
	AwaitLogEnd(context.Context) (members.Point, error)
	Succeed(engine.Heard)
}

// Detector is one member's part in a failover. Any goroutine may use it.
type Detector struct {
	config Config
	// wanted has a leader's request for an election.
	wanted chan question
	// askedAt is when another member last asked about such a request.
	askedAt atomic.Pointer[time.Time]

	mu   sync.Mutex
	loss loss
	// changed is closed, and replaced, when loss changes.
	changed chan struct{}
}

// loss is the latest that this member has found. It holds for as long as no leader has been heard after last.
type loss struct {
	last engine.Heard
	// electing is set while this member asks the others, and then while it waits for the election that they agree on.
	electing bool
}

// New returns a Detector that answers the other members' calls.
func New(c Config, calls *peer.Server) *Detector {
	d := &Detector{config: c, wanted: make(chan question, 1), changed: make(chan struct{})}
	leaderCall.Handle(calls, d.answer)
	return d
}

func (d *Detector) latestLoss() (loss, <-chan struct{}) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.loss, d.changed
}

func (d *Detector) setLoss(l loss) {
	d.mu.Lock()
	defer d.mu.Unlock()
	close(d.changed)
	d.loss, d.changed = l, make(chan struct{})
}

// ElectionWanted takes a leader's request to be replaced in a term. It is dropped if another waits, since the leader repeats it.
func (d *Detector) ElectionWanted(leader ids.Replica, term lockstep.Term) {
	select {
	case d.wanted <- question{Leader: leader, Term: term, Wanted: true}:
	default:
	}
}

// Run looks into each hang-up and each request of the leader, until the context ends.
func (d *Detector) Run(ctx context.Context) {
	hangUps := make(chan map[ids.Replica]bool)
	var listening sync.WaitGroup
	defer listening.Wait()
	listening.Go(func() {
		for ctx.Err() == nil {
			select {
			case <-ctx.Done():
			case hangUps <- d.config.AwaitHangUps(ctx):
			}
		}
	})
	for {
		select {
		case <-ctx.Done():
			return
		case q := <-d.wanted:
			// A member that has just been told that this one is no candidate may be about to stand.
			if at := d.askedAt.Load(); at != nil {
				dial.Pause(ctx, d.config.ElectionTimeout/stragglerPatience-time.Since(*at))
			}
			d.replace(ctx, q, engine.Heard{Leader: q.Leader, Term: q.Term})
		case hungUp := <-hangUps:
			last := d.config.Raft.LastHeard()
			q := question{Leader: last.Leader, Term: last.Term}
			if hungUp[last.Leader] && d.mayStand(q, last) && d.isGone(ctx, q) {
				d.replace(ctx, q, last)
			}
		}
	}
}

// mayStand reports whether this member is a voter, and nothing has overtaken its reason to replace a leader.
func (d *Detector) mayStand(q question, last engine.Heard) bool {
	if membership, _ := d.config.Raft.Membership(); !membership.Votes[d.config.Self] {
		return false
	}
	if q.Wanted {
		return d.joinsIn(q)
	}
	return d.isCurrent(last)
}

func (d *Detector) joinsIn(q question) bool {
	return d.config.Raft.Term() == q.Term && core.Get(d.config.Health, (*core.Health).JoinsElection)
}

// isCurrent reports whether nothing has been heard of any leader, or of an election, since a message.
func (d *Detector) isCurrent(last engine.Heard) bool {
	return d.config.Raft.LastHeard() == last && d.config.Raft.Term() <= last.Term
}

// replace returns once there is a new leader, or no reason to expect one soon.
func (d *Detector) replace(ctx context.Context, q question, last engine.Heard) {
	if !d.mayStand(q, last) {
		return
	}
	d.setLoss(loss{last: last, electing: true})
	defer d.setLoss(loss{last: last})
	membership, _ := d.config.Raft.Membership()
	switch d.canvass(ctx, q, membership) {
	case noMajority:
		return
	case thisMemberStands:
		if !d.mayStand(q, last) {
			return
		}
		reason := "a majority has lost the leader"
		if q.Wanted {
			reason = "the leader has asked for that"
		}
		d.config.Logger.Info("standing for election, since "+reason, "leader", last.Leader.Member(), "term", last.Term)
		d.config.Raft.Succeed(last)
	case anotherStands:
	}
	ctx, cancel := context.WithTimeout(ctx, d.config.ElectionTimeout)
	defer cancel()
	for ctx.Err() == nil {
		leader, tenure := d.config.Leader()
		if leader != 0 && leader != last.Leader.Member() {
			return
		}
		select {
		case <-ctx.Done():
		case <-tenure.Done():
		}
	}
}

// AwaitElection returns at once unless this member has just lost its leader, and expects another. A client that waits
// here is not sent to the dead leader, and need not ask again and again for the new one.
func (d *Detector) AwaitElection(ctx context.Context) {
	if loss, changed := d.latestLoss(); loss.electing {
		select {
		case <-ctx.Done():
		case <-changed:
		case <-time.After(core.CatchUpTime):
		}
	}
}
