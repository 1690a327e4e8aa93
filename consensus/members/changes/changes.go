// Package changes adds, removes, promotes and replaces members, on whichever member leads.
//
// Each command states a goal, and takes whatever steps the membership of the moment still lacks. So any may be
// repeated, to this leader or the next. Adding and replacing only record an invitation; see invitations.go.
package changes

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/core"
	"github.com/lockstep-rsm/lockstep/consensus/members"
	"github.com/lockstep-rsm/lockstep/consensus/peer"
	"github.com/lockstep-rsm/lockstep/internal/dial"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

const (
	// A command that the members' health speaks against is judged this many times before it is declined, since
	// one that has just started, or has just met a new leader, is well a moment later.
	judgements = 4
	// stepPause comes between two attempts at a step.
	stepPause = 100 * time.Millisecond
)

// Config is what a Changer is made of.
type Config struct {
	Self lockstep.MemberID
	// TakesPeers is false for a cluster of one that has no peer address.
	TakesPeers bool
	Raft       Raft
	// ClaimOf gives the claim on an invitation, if a node has just made one.
	ClaimOf   func(invitation ids.Replica) (members.Claim, bool)
	Roster    *members.Roster
	Observed  core.Guarded[core.Observation]
	Snapshots core.Guarded[core.Snapshots]
	// Leading returns the term that this member leads, or else a *core.NotLeader.
	Leading func() (lockstep.Term, error)
	// AskStatus takes this member too.
	AskStatus func(context.Context, lockstep.MemberID, peer.StatusRequest) (peer.Status, error)
	// HandOver gives the lead to a voter, or with 0 to any.
	HandOver       func(ctx context.Context, to lockstep.MemberID) (lockstep.MemberID, error)
	CommitPosition func() lockstep.Position
	Logger         *slog.Logger
}

// Raft is the engine's part in changes.
type Raft interface {
	Membership() (members.Membership, <-chan struct{})
	Change(ctx context.Context, planned members.Membership, step members.Step, r ids.Replica) error
	OfferedImage() lockstep.Position
}

// Changer may be used by any goroutine.
type Changer struct {
	config Config
	// voters is a lock that is held while the voters change, and while a version is activated for them. It is a
	// channel, since it is held across the network and a wait for it must end with its context.
	voters chan struct{}
	// promoted, under that lock, is the last replica whose promotion this member has proposed.
	promoted ids.Replica
}

// New returns a Changer. Run sees invitations through.
func New(c Config) *Changer { return &Changer{config: c, voters: make(chan struct{}, 1)} }

func (c *Changer) lockVoters(ctx context.Context) (unlock func(), err error) {
	select {
	case c.voters <- struct{}{}:
		return func() { <-c.voters }, nil
	case <-ctx.Done():
		return nil, core.ErrDeposed
	}
}

// Reach returns the position of the latest change, once a goal is reached. It gives up with the error of mayGoOn,
// which it calls before each step.
func (c *Changer) Reach(ctx context.Context, goal Goal, args wire.MemberArgs, mayGoOn func() error) (lockstep.Position, error) {
	switch {
	case args.ID == 0 || args.ID > ids.MaxMember:
		return 0, core.Declinef("a member's id is from 1 to %d", ids.MaxMember)
	case !c.config.TakesPeers:
		return 0, core.Declinef("this cluster of one takes no peers; give its node a peer_address, and restart it")
	}
	judged, proposed := 0, false
	for {
		membership, err := c.leadersMembership(ctx)
		if err != nil {
			return 0, err
		}
		next, err := goal(membership, args)
		switch {
		case err != nil:
			judged = judgements
		case next.step == 0:
			return membership.Changed, nil
		default:
			if err := mayGoOn(); err != nil {
				return 0, err
			}
			err = c.take(ctx, membership, next)
			judged++
		}
		switch declined := core.IsDeclined(err); {
		case errors.Is(err, core.ErrDeposed):
			return 0, err
		case declined && judged >= judgements && proposed:
			return 0, fmt.Errorf("the change may be partly made, and cannot be finished now: %s", err.Error())
		case declined && judged >= judgements:
			return 0, err
		case !declined:
			proposed = true
		}
		if err != nil {
			dial.Pause(ctx, stepPause)
		}
	}
}

// leadersMembership waits for the term's first batch, by which the leader has seen all earlier changes through. That need
// not be confirmed: removing a voter is a way out of a dispute.
func (c *Changer) leadersMembership(ctx context.Context) (members.Membership, error) {
	for ctx.Err() == nil {
		term, err := c.config.Leading()
		if err != nil {
			return members.Membership{}, err
		}
		started := false
		err = c.config.Observed.Await(ctx, func(o *core.Observation) bool {
			leads := o.Raft.Term == term && o.Raft.Leader == c.config.Self
			started = leads && o.InTerm()
			return started || !leads
		})
		if err == nil && started {
			membership, _ := c.config.Raft.Membership()
			return membership, nil
		}
	}
	return members.Membership{}, core.ErrDeposed
}

// take judges a move and takes it. A leader that is to go hands over instead, and leaves the move to its successor.
func (c *Changer) take(ctx context.Context, membership members.Membership, next Move) error {
	self := c.config.Self
	if next.judge != nil {
		unlock, err := c.lockVoters(ctx)
		if err != nil {
			return err
		}
		defer unlock()
		// A leader that has lost its own quorum is about to find that out, and is no judge of the others.
		if s := c.checkUp(ctx, membership); !s.health[self].Follows {
			return core.ErrDeposed
		} else if err := next.judge(s); err != nil {
			return err
		}
	}
	if _, err := c.config.Leading(); err != nil {
		return core.ErrDeposed
	}
	if next.replica.Member() == self && next.judge != nil {
		if _, err := c.config.HandOver(ctx, 0); err != nil {
			return err
		}
		return core.ErrDeposed
	}
	if next.step == members.Promote {
		c.promoted = next.replica
	}
	return c.config.Raft.Change(ctx, membership, next.step, next.replica)
}

// List is the leader's word on the members, and on their health.
func (c *Changer) List(ctx context.Context) (lockstep.Membership, error) {
	membership, err := c.leadersMembership(ctx)
	if err != nil {
		return lockstep.Membership{}, err
	}
	s := c.checkUp(ctx, membership)
	// A leader that cannot read its own index may have been deposed, and not know of later changes.
	if !s.health[c.config.Self].Follows {
		return lockstep.Membership{}, core.ErrDeposed
	}
	result := lockstep.Membership{Leader: c.config.Self, CommitPosition: c.config.CommitPosition()}
	for _, id := range listed(membership) {
		replica, invitation := membership.Of(id)
		info := lockstep.MemberInfo{ID: id, Standing: standingOf(membership, replica), Invited: invitation != 0, Replica: uint64(replica), Health: s.health[id]}
		if address := c.config.Roster.Address(id); replica != 0 {
			info.Address, info.PeerAddress = address.Client, address.Peer
		}
		result.Members = append(result.Members, info)
	}
	return result, nil
}
