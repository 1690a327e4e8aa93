package changes

import (
	"context"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/core"
	"github.com/lockstep-rsm/lockstep/consensus/members"
	"github.com/lockstep-rsm/lockstep/internal/accept"
)

// imageWait is how long a joiner is kept waiting for the cluster's first image. It is then sent the log instead.
const imageWait = 10 * time.Second

// Run sees invitations through until the context ends, whenever this member leads. All that it goes by is in the
// membership, so it needs neither the operator's connection nor anything of an earlier leader's. For each member,
// in turn, it
//
//  1. removes the replica that an invitation replaces;
//  2. adds the replica of a node that claims the invitation, as a non-voter;
//  3. removes the invitation;
//  4. promotes the replica once it has caught up, unless it is to stay a non-voter.
func (c *Changer) Run(ctx context.Context) {
	joins := joins{changer: c}
	for ctx.Err() == nil {
		membership, changed := c.config.Raft.Membership()
		var again <-chan time.Time
		for _, id := range listed(membership) {
			if replica, invitation := membership.Of(id); invitation != 0 || standingOf(membership, replica) == lockstep.StandingJoining {
				joins.advance(ctx, id)
				again = time.After(stepPause)
			}
		}
		select {
		case <-ctx.Done():
		case <-changed:
		case <-again:
		}
	}
}

// joins is the state of Run.
type joins struct {
	changer *Changer
	// imageAskedAt is when it asked for a first image, or for Raft to be given it.
	imageAskedAt time.Time
	warnings     accept.ThrottledLog
}

// advance takes the next step for one member, if there is one to take.
func (j *joins) advance(ctx context.Context, id lockstep.MemberID) {
	config := &j.changer.config
	membership, err := j.changer.leadersMembership(ctx)
	if err != nil {
		return
	}
	next, done := j.plan(membership, id)
	if next.step == 0 {
		return
	}
	err = j.changer.take(ctx, membership, next)
	if now, _ := config.Raft.Membership(); err == nil && now.Has(next.replica) == (next.step != members.Remove) && done != "" {
		config.Logger.Info(done, "peer", id, "position", now.Changed)
	} else if core.IsDeclined(err) && next.step == members.Remove {
		j.warnings.Log(config.Logger, "a replacement waits", "peer", id, "reason", err.Error())
	}
}

// plan also gives the line to log once the move is made.
func (j *joins) plan(membership members.Membership, id lockstep.MemberID) (_ Move, done string) {
	replica, invitation := membership.Of(id)
	switch {
	case replica != 0 && invitation.Replaces(replica):
		return replacement(replica), "a member is removed, for a node to take its place"
	case replica != 0 && invitation != 0:
		return Move{step: members.Remove, replica: invitation}, ""
	case standingOf(membership, replica) == lockstep.StandingJoining:
		return promotion(replica), "a new member has caught up, and votes"
	}
	claim, claimed := j.changer.config.ClaimOf(invitation)
	if !claimed || membership.Removed[claim.Replica] || !j.hasImageToSend() {
		return Move{}, ""
	}
	j.changer.config.Roster.SetAddress(id, claim.Address)
	return Move{step: members.AddNonVoter, replica: claim.Replica}, "a node has joined, as a non-voter"
}

// hasImageToSend has an image made if there is none, so that a joiner need not replay the cluster's whole past.
func (j *joins) hasImageToSend() bool {
	config := &j.changer.config
	if config.Raft.OfferedImage() != 0 {
		return true
	}
	if !j.imageAskedAt.IsZero() {
		return time.Since(j.imageAskedAt) > imageWait
	}
	config.Snapshots.Do(func(s *core.Snapshots) {
		if s.EnsureImage() { // otherwise the next leader asks
			j.imageAskedAt = time.Now()
		}
	})
	return false
}
