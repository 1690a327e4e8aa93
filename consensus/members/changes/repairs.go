package changes

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/core"
	"github.com/lockstep-rsm/lockstep/consensus/members"
	"github.com/lockstep-rsm/lockstep/consensus/peer"
	"github.com/lockstep-rsm/lockstep/internal/ids"
)

const (
	// answerWait keeps an answer within the second that a guest's connection lasts.
	answerWait = 500 * time.Millisecond
	// verdictLife is how long a verdict waits to be fetched.
	verdictLife = time.Second
	// refetchTurn is how long after one member no other may set its streams aside, and the first counts as sick. By
	// then it has started again, and shows its holes.
	refetchTurn = 30 * time.Second
)

// Repairs answers the members whose files are damaged. Any member can tell a copy of a directory from the real one,
// and the leader alone decides whether the cluster can do without the member for a while.
type Repairs struct {
	changer  *Changer
	recordOf func(ids.Replica) members.PeerRecord
	queue    chan *hearing

	mu sync.Mutex
	// hearings has the latest of each member, until its verdict is fetched.
	hearings map[lockstep.MemberID]*hearing

	// These belong to Run.
	refetcher   lockstep.MemberID
	refetchedAt time.Time
}

// hearing is one request on its way to the leader's verdict. Answer and at are set before done is closed.
type hearing struct {
	from    ids.Replica
	request members.RepairRequest
	done    chan struct{}
	answer  members.RepairAnswer
	at      time.Time
}

func (h *hearing) isDone() bool {
	select {
	case <-h.done:
		return true
	default:
		return false
	}
}

// NewRepairs is given what this member remembers of each peer.
func NewRepairs(c *Changer, recordOf func(ids.Replica) members.PeerRecord) *Repairs {
	return &Repairs{changer: c, recordOf: recordOf, queue: make(chan *hearing, maxMembers), hearings: map[lockstep.MemberID]*hearing{}}
}

// Answer may be called by any goroutine.
func (r *Repairs) Answer(ctx context.Context, from ids.Replica, q members.RepairRequest) members.RepairAnswer {
	config, member := &r.changer.config, from.Member()
	ctx, cancel := context.WithTimeout(ctx, answerWait)
	defer cancel()
	membership, _ := config.Raft.Membership()
	replica, _ := membership.Of(member)
	known := r.recordOf(replica)
	if q.IsOlderCopy(known) {
		return members.RepairRefused.Answerf("it is an older copy: member %d has met it in a run that it does not remember", config.Self)
	}
	if _, err := config.Leading(); err != nil {
		// The member may be the leader itself, which its copy cannot ask.
		if !q.Running && replica != 0 && known.Directory == q.Directory {
			if _, err := config.AskStatus(ctx, member, peer.StatusRequest{}); err == nil {
				return runsElsewhere(member)
			}
		}
		return members.RepairAnswer{}
	}
	h := r.hear(from, q)
	if h == nil {
		return members.RepairWaits.Answerf("the leader is busy with other requests")
	}
	select {
	case <-ctx.Done():
		return members.RepairAnswer{Verdict: members.RepairJudging}
	case <-h.done:
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.hearings[member] == h {
		delete(r.hearings, member)
	}
	return h.answer
}

func runsElsewhere(member lockstep.MemberID) members.RepairAnswer {
	return members.RepairOfCopy.Answerf("member %d has been found running on another copy of this directory", member)
}

// hear returns the hearing of a request, which it begins if there is none. It returns nil if too many are waiting.
func (r *Repairs) hear(from ids.Replica, q members.RepairRequest) *hearing {
	r.mu.Lock()
	defer r.mu.Unlock()
	for member, h := range r.hearings {
		if h.isDone() && time.Since(h.at) > verdictLife {
			delete(r.hearings, member)
		}
	}
	if h := r.hearings[from.Member()]; h != nil && h.from == from && h.request == q {
		return h
	} else if h != nil && !h.isDone() {
		return nil
	}
	h := &hearing{from: from, request: q, done: make(chan struct{})}
	select {
	case r.queue <- h:
		r.hearings[from.Member()] = h
		return h
	default:
		return nil
	}
}

// Run judges one request after another, until the context ends.
func (r *Repairs) Run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case h := <-r.queue:
			answer, err := r.judge(ctx, h.from, h.request)
			if core.IsDeclined(err) {
				answer = members.RepairWaits.Answerf("%v", err)
			}
			h.answer, h.at = answer, time.Now()
			close(h.done)
		}
	}
}

// judge also takes the step. With an error that is no *core.Declined, this member has no verdict.
func (r *Repairs) judge(ctx context.Context, from ids.Replica, q members.RepairRequest) (none members.RepairAnswer, _ error) {
	c, member := r.changer, from.Member()
	unlock, err := c.lockVoters(ctx)
	if err != nil {
		return none, err
	}
	defer unlock()
	membership, err := c.leadersMembership(ctx)
	if err != nil {
		return none, err
	}
	s := c.checkUp(ctx, membership)
	term, err := c.config.Leading()
	if err != nil {
		return none, err
	}
	replica, invitation := membership.Of(member)
	known := r.recordOf(replica)
	switch {
	case !s.health[c.config.Self].Follows:
		return none, core.ErrDeposed
	case replica == 0 && invitation != 0 && (membership.Removed[from] || !q.Identified):
		return members.RepairAnswer{Verdict: members.RepairInvited}, nil
	case replica == 0:
		return members.RepairRefused.Answerf("the cluster has no member %d", member), nil
	case (q.Identified && from != replica) || (known.Directory != 0 && known.Directory != q.Directory):
		return members.RepairRefused.Answerf("the leader knows member %d by another data directory", member), nil
	case !q.Running && q.MayHaveForked(term): // one that runs has made the handshake that finds a fork
		return members.RepairRefused.Answerf("the cluster has accepted a loss that this directory does not know of, " +
			"so it may have the only copy of acknowledged entries"), nil
	case known.Directory == 0 || (q.Running && known.Run != q.Run):
		return none, core.Declinef("the leader has yet to meet this member, so it cannot tell this directory from another")
	case !q.Running && s.health[member].Reachable:
		return runsElsewhere(member), nil
	case !q.ShowsRun(known):
		return members.RepairRefused.Answerf("its store is lost, and nothing else shows that it is not an older copy"), nil
	case invitation.Replaces(replica) && q.Step != members.RefetchStreams:
		return members.RepairAnswer{Verdict: members.RepairGranted}, nil
	case invitation != 0:
		return none, core.Declinef("another change of member %d is under way", member)
	}
	if time.Since(r.refetchedAt) >= refetchTurn {
		r.refetcher = 0
	}
	if err := cmp.Or(s.maySpare(replica, r.refetcher), s.mayReplace(replica)); err != nil {
		return none, err
	}
	switch q.Step {
	case members.RefetchStreams:
		if r.refetcher != 0 && r.refetcher != member {
			return none, core.Declinef("member %d is fetching its streams again", r.refetcher)
		}
		r.refetcher, r.refetchedAt = member, time.Now()
	case members.BeginReplacement:
		standby := standingOf(membership, replica) == lockstep.StandingNonVoter
		if err := c.config.Raft.Change(ctx, membership, members.AddNonVoter, replica.Invitation(standby)); err != nil {
			return none, err
		}
		c.config.Logger.Warn("a member asks to be replaced, so that it can repair its files", "peer", member)
	}
	return members.RepairAnswer{Verdict: members.RepairGranted}, nil
}

// maySpare declines unless the others, without a replica, are a majority of the present voters that has caught up,
// and one of them has all the streams' events, with no known rot. A member that is about to step out counts as sick:
// one that an invitation replaces, and the refetcher, which may be 0.
func (s checkup) maySpare(replica ids.Replica, refetcher lockstep.MemberID) error {
	var healthy, sick []lockstep.MemberID
	whole := false
	for _, member := range listed(s.Membership) {
		r, invitation := s.Of(member)
		switch health := s.health[member]; {
		case r == replica || !s.Votes[r]:
		case health.Follows && health.CaughtUp && !invitation.Replaces(r) && member != refetcher:
			healthy, whole = append(healthy, member), whole || (health.StreamHoles == 0 && !s.streamsDamaged[member])
		default:
			sick = append(sick, member)
		}
	}
	switch {
	case len(healthy) <= s.Voters()/2:
		return core.Declinef("the others are no healthy majority: of %d voters, members %v are healthy and members %v are unreachable, behind or being repaired",
			s.Voters(), healthy, sick)
	case !whole:
		return core.Declinef("each of members %v has damaged streams, or has yet to fetch some of their events", healthy)
	}
	return nil
}
