package changes

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/lockstep-rsm/lockstep/consensus/core"
	"github.com/lockstep-rsm/lockstep/consensus/peer"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/members"
	"github.com/lockstep-rsm/lockstep/internal/ids"
)

// checkupTimeout leaves a member time for both waits of its probe.
const checkupTimeout = 3 * core.CatchUpTime

// checkup is a membership, and how its members were just after it was read. Its methods judge changes.
type checkup struct {
	members.Membership
	health map[lockstep.MemberID]lockstep.Health
	// streamsDamaged has the members that know of rot in their streams.
	streamsDamaged map[lockstep.MemberID]bool
}

// checkUp is for the leader.
func (c *Changer) checkUp(ctx context.Context, membership members.Membership) checkup {
	ctx, cancel := context.WithTimeout(ctx, checkupTimeout)
	defer cancel()
	s := checkup{Membership: membership, health: map[lockstep.MemberID]lockstep.Health{}, streamsDamaged: map[lockstep.MemberID]bool{}}
	var asking sync.WaitGroup
	var mu sync.Mutex
	for replica := range membership.Votes {
		if replica.IsInvitation() {
			continue
		}
		asking.Go(func() {
			status, _ := c.config.AskStatus(ctx, replica.Member(), peer.StatusRequest{Probe: true}) // without an answer it is unreachable
			mu.Lock()
			defer mu.Unlock()
			s.health[replica.Member()], s.streamsDamaged[replica.Member()] = status.Health, status.StreamsDamaged
		})
	}
	asking.Wait()
	return s
}

// listed is the members and the invited, in id order.
func listed(membership members.Membership) []lockstep.MemberID {
	all := map[lockstep.MemberID]bool{}
	for replica := range membership.Votes {
		all[replica.Member()] = true
	}
	return slices.Sorted(maps.Keys(all))
}

func standingOf(membership members.Membership, replica ids.Replica) lockstep.Standing {
	switch {
	case replica == 0:
		return lockstep.StandingInvited
	case membership.Votes[replica]:
		return lockstep.StandingVoter
	case replica.IsStandby():
		return lockstep.StandingNonVoter
	}
	return lockstep.StandingJoining
}

// keepsQuorum declines unless a majority of the voters would follow the leader, once a replica does or does not vote.
func (s checkup) keepsQuorum(replica ids.Replica, votes bool) error {
	var voters, absent []lockstep.MemberID
	for _, member := range listed(s.Membership) {
		r, _ := s.Of(member)
		if (r == replica && !votes) || (r != replica && !s.Votes[r]) {
			continue
		}
		voters = append(voters, member)
		if !s.health[member].Follows {
			absent = append(absent, member)
		}
	}
	switch {
	case len(voters) == 0:
		return core.Declinef("member %d is the only voter; add another first", replica.Member())
	case len(voters)-len(absent) <= len(voters)/2:
		return core.Declinef("the cluster would lose its quorum: of the voters %v, members %v are unreachable or behind; start, replace or remove them first",
			voters, absent)
	}
	return nil
}

// undisputed keeps a copy of the leader's state from counting as a second opinion, and a voter that could settle a
// dispute from being replaced by one.
func (s checkup) undisputed() error {
	for _, health := range s.health {
		if health.Disputed {
			return core.Declinef("the replicas differ, and no majority agrees, so a new voter would only side with the leader; " +
				"start the voters that are down, or remove those that are wrong")
		}
	}
	return nil
}

func (s checkup) mayRemove(replica ids.Replica) error {
	if !s.Votes[replica] {
		return nil
	}
	if err := s.keepsQuorum(replica, false); err != nil {
		return err
	}
	whole := func(r ids.Replica) bool {
		return s.health[r.Member()].Reachable && s.health[r.Member()].StreamHoles == 0
	}
	for other, votes := range s.Votes {
		// A service that is behind may have yet to load the image that gives it holes.
		if health := s.health[other.Member()]; votes && other != replica && whole(other) && (health.CaughtUp || health.Disputed) {
			return nil
		}
	}
	if whole(replica) {
		return core.Declinef("member %d has events of the streams that the other voters may have yet to fetch; try again once one of them has caught up", replica.Member())
	}
	return nil
}

// mayReplace also keeps replacements that overlap from leaving what is acknowledged on ever fewer disks. Each would
// pass by itself, since the one before has made the cluster smaller. A voter that does not follow is no loss.
func (s checkup) mayReplace(replica ids.Replica) error {
	if !s.Votes[replica] {
		return nil
	}
	if err := cmp.Or(s.undisputed(), s.mayRemove(replica)); err != nil || !s.health[replica.Member()].Follows {
		return err
	}
	var awaited []lockstep.MemberID
	for _, member := range listed(s.Membership) {
		r, invitation := s.Of(member)
		if standingOf(s.Membership, r) == lockstep.StandingJoining || (r == 0 && !invitation.IsStandby()) {
			awaited = append(awaited, member)
		}
	}
	if len(awaited) >= s.Voters()-1 {
		return core.Declinef("members %v have yet to join and vote, so too few would hold the log without member %d; wait for them, or remove them first",
			awaited, replica.Member())
	}
	return nil
}

func (s checkup) mayPromote(replica ids.Replica) error {
	health := s.health[replica.Member()]
	// A hole is given up only once every voter has denied it, so while one is away the wait could be for ever.
	allAnswer := true
	for r, votes := range s.Votes {
		allAnswer = allAnswer && (!votes || s.health[r.Member()].Reachable)
	}
	switch {
	case !health.Reachable:
		return core.Declinef("member %d cannot be reached", replica.Member())
	case !health.CaughtUp:
		return cmp.Or(s.undisputed(), core.Declinef("the service of member %d has not caught up; it is at position %d", replica.Member(), health.AppliedPosition))
	case health.StreamHoles > 0 && allAnswer:
		return core.Declinef("member %d has yet to fetch events of %d streams", replica.Member(), health.StreamHoles)
	}
	return cmp.Or(s.undisputed(), s.keepsQuorum(replica, true))
}
