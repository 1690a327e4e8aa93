package consensus

import (
	"errors"
	"time"

	"github.com/lockstep-rsm/lockstep/consensus/members"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

// imageWait is how long a joiner is kept waiting for the cluster's first image. It is then sent the log instead.
const imageWait = 10 * time.Second

// steward sees invitations through, on whichever member leads. All that it goes by is in the membership, so it
// needs neither the operator's connection nor anything of an earlier leader's. For each member, in turn, it
//
//  1. removes the replica that an invitation replaces;
//  2. adds the replica of a node that claims the invitation, as a non-voter;
//  3. removes the invitation;
//  4. promotes the replica once it has caught up, unless it is to stay a non-voter.
type steward struct {
	*Module
	// imageAskedAt is when it asked for a first image, or for Raft to be given it.
	imageAskedAt time.Time
}

func (m *Module) tendMembers() {
	for s := (steward{Module: m}); ; {
		membership, changed := m.engine.Membership()
		var again <-chan time.Time
		for _, id := range listed(membership) {
			if replica, invitation := membership.Of(id); invitation != 0 || standingOf(membership, replica) == wire.StandingJoining {
				s.tend(id)
				again = time.After(stepPause)
			}
		}
		select {
		case <-m.ctx.Done():
			return
		case <-changed:
		case <-again:
		}
	}
}

func (s *steward) tend(id ids.Member) {
	membership, err := s.leadersMembership(s.ctx)
	if err != nil {
		return
	}
	next, what := s.plan(membership, id)
	if next.step == 0 {
		return
	}
	err = s.take(s.ctx, membership, next)
	if now, _ := s.engine.Membership(); err == nil && now.Has(next.replica) == (next.step != members.Remove) && what != "" {
		s.logger.Info(what, "peer", id, "position", now.Changed)
	} else if errors.As(err, new(declination)) && next.step == members.Remove {
		s.complaints.Log(s.logger, "a replacement waits", "peer", id, "reason", err.Error())
	}
}

func (s *steward) plan(membership members.Membership, id ids.Member) (_ move, done string) {
	replica, invitation := membership.Of(id)
	switch {
	case replica != 0 && invitation.Replaces(replica):
		return replacement(replica), "a member is removed, for a node to take its place"
	case replica != 0 && invitation != 0:
		return move{step: members.Remove, replica: invitation}, ""
	case standingOf(membership, replica) == wire.StandingJoining:
		return promotion(replica), "a new member has caught up, and votes"
	}
	claim, claimed := s.replica.Members.ClaimOf(invitation)
	if !claimed || membership.Removed[claim.Replica] || !s.hasImageToSend() {
		return move{}, ""
	}
	s.roster.SetAddress(id, claim.Address)
	return move{step: members.AddNonVoter, replica: claim.Replica}, "a node has joined, as a non-voter"
}

// hasImageToSend has an image made if there is none, so that a joiner need not replay the cluster's whole past.
func (s *steward) hasImageToSend() bool {
	if s.engine.OfferedImage() != 0 {
		return true
	}
	if s.imageAskedAt.IsZero() {
		_ = s.asLeader(func(l *leadership) { // the next leader asks, if this is none
			s.imageAskedAt = time.Now()
			if s.images.Newest().Position == 0 {
				s.requestSnapshot(l)
			}
			signal(s.tidy)
		})
		return false
	}
	return time.Since(s.imageAskedAt) > imageWait
}
