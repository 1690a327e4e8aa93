package changes

import (
	"context"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/core"
	"github.com/lockstep-rsm/lockstep/consensus/peer"
)

// Activate calls activate if every voter supports an application version, and lets no voter be added meanwhile.
//
// It asks the voters afresh, since what one said earlier may have been another build's word. One that goes back to an
// old build after it has answered stops at the activation's entry, and so does a non-voter.
func (c *Changer) Activate(ctx context.Context, version uint32, activate func() error) error {
	unlock, err := c.lockVoters(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	if err := c.checkNotBelowActive(version); err != nil {
		return err
	}
	// A repeated request needs no more consent, and its entry changes nothing.
	if version > c.activeVersion() {
		if err := c.checkVotersSupport(ctx, version); err != nil {
			return err
		}
	}
	if err := activate(); err != nil {
		return err
	}
	// A new leader's service may have been behind an earlier activation at the first look.
	return c.checkNotBelowActive(version)
}

// activeVersion is 0 until the first term is applied.
func (c *Changer) activeVersion() uint32 {
	return core.Get(c.config.Observed, func(o *core.Observation) uint32 { return o.Progress.AppVersion })
}

func (c *Changer) checkNotBelowActive(version uint32) error {
	if active := max(c.activeVersion(), 1); version < active {
		return core.Declinef("version %d is in force, and versions only go up", active)
	}
	return nil
}

func (c *Changer) checkVotersSupport(ctx context.Context, version uint32) error {
	membership, err := c.leadersMembership(ctx)
	if err != nil {
		return err
	}
	for _, voter := range listed(membership) {
		// A promotion that was given up for lost may yet be committed, ahead of the activation.
		replica, _ := membership.Of(voter)
		standing, does := standingOf(membership, replica), "votes"
		if standing == lockstep.StandingInvited || (standing == lockstep.StandingNonVoter && replica != c.promoted) {
			continue
		} else if standing != lockstep.StandingVoter {
			does = "is about to vote"
		}
		status, err := c.config.AskStatus(ctx, voter, peer.StatusRequest{})
		if err != nil {
			return core.Declinef("member %d %s, and cannot be asked what it supports; start, replace or remove it first: %w", voter, does, err)
		}
		if !status.AppVersions.Contains(version) {
			return core.Declinef("member %d supports application version %v, and not %d; upgrade it first", voter, status.AppVersions, version)
		}
	}
	return nil
}
