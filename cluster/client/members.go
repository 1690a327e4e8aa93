package client

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/dial"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

// memberPoll is the pause between two looks at a member that joins.
const memberPoll = 100 * time.Millisecond

type (
	// Membership is the members as the leader finds them. See [lockstep.Membership].
	Membership = lockstep.Membership
	// MemberInfo is one member in a Membership. See [lockstep.MemberInfo].
	MemberInfo = lockstep.MemberInfo
	// Standing is a member's part in the cluster. See [lockstep.Standing].
	Standing = lockstep.Standing
)

// The standings. A member is invited until its node has come, and then joining until the leader has promoted it.
const (
	StandingInvited  = lockstep.StandingInvited
	StandingJoining  = lockstep.StandingJoining
	StandingNonVoter = lockstep.StandingNonVoter
	StandingVoter    = lockstep.StandingVoter
)

// MemberChange describes a change of one member.
//
// Every change is safe to repeat, and fails with ErrDeclined if the voters that are reachable and up to date
// would not be a majority after it. Once a node has been invited, the cluster carries on by itself: if the
// context ends, only the waiting does. RemoveMember withdraws an invitation.
type MemberChange struct {
	// ID is the member to add, remove, promote or replace.
	ID MemberID
	// NonVoter is for AddMember. The member then stays a non-voter until PromoteMember.
	NonVoter bool
	// With is for ReplaceMember: another id for the new member.
	With MemberID
	// NoWait has AddMember, and ReplaceMember without With, return once the node is invited.
	NoWait bool
	// Progress, if set, is called with each look at the member that is waited for, and the leader's commit position.
	Progress func(member MemberInfo, commit Position)
}

// Members asks the leader, which asks each member. It takes up to a few seconds if one is away or behind.
func Members(ctx context.Context, config Config) (members Membership, err error) {
	err = leaderRequest{command: wire.CommandMembers}.send(ctx, config, &members)
	return members, err
}

// AddMember invites a member, and waits until its node has been started on an empty directory, has caught up, and votes.
func AddMember(ctx context.Context, config Config, change MemberChange) error {
	if err := changeMember(ctx, config, wire.CommandAddMember, wire.MemberArgs{ID: change.ID, NonVoter: change.NonVoter}); err != nil || change.NoWait {
		return err
	}
	return change.await(ctx, config, hasJoined)
}

// RemoveMember removes a member, or withdraws its invitation. A leader hands over first. The member's node stops.
func RemoveMember(ctx context.Context, config Config, change MemberChange) error {
	return changeMember(ctx, config, wire.CommandRemoveMember, wire.MemberArgs{ID: change.ID})
}

// PromoteMember waits until a non-voter has caught up, and gives it a vote.
func PromoteMember(ctx context.Context, config Config, change MemberChange) error {
	// The leader says what is wrong with one that is absent, or cannot be reached.
	members, err := Members(ctx, config)
	if _, found := memberOf(members, change.ID); err == nil && found {
		err = change.await(ctx, config, func(m MemberInfo) bool {
			return m.Standing == StandingVoter || !m.Reachable || m.CaughtUp || m.Disputed
		})
	}
	if err != nil {
		return err
	}
	return changeMember(ctx, config, wire.CommandPromoteMember, wire.MemberArgs{ID: change.ID})
}

// ReplaceMember gives a member a new data directory, filled from the others, and waits until it stands as it did.
// The member's node stops if it runs. Start it again, or one on another machine: it joins, and moves any old files aside.
// If a replacement is under way, it is waited for.
//
// With another id, the new member is added first and the old one removed last, so that no vote is ever missing.
func ReplaceMember(ctx context.Context, config Config, change MemberChange) error {
	members, err := Members(ctx, config)
	if err != nil {
		return err
	}
	old, found := memberOf(members, change.ID)
	if change.With != 0 && change.With != change.ID {
		if _, came := memberOf(members, change.With); found {
			err = AddMember(ctx, config, MemberChange{ID: change.With, NonVoter: old.Standing == StandingNonVoter, Progress: change.Progress})
		} else if !came {
			err = fmt.Errorf("%w: there is no member %d", ErrDeclined, change.ID)
		}
		if err != nil {
			return err
		}
		return RemoveMember(ctx, config, change)
	}
	if underWay := old.Invited || (old.Standing == StandingJoining && old.Reachable); !underWay {
		err = changeMember(ctx, config, wire.CommandReplaceMember, wire.MemberArgs{ID: change.ID, Replica: ids.Replica(old.Replica)})
	}
	if err != nil || change.NoWait {
		return err
	}
	return change.await(ctx, config, hasJoined)
}

func changeMember(ctx context.Context, config Config, command string, args wire.MemberArgs) error {
	return leaderRequest{command: command, args: args}.send(ctx, config, new(wire.Applied))
}

func memberOf(members Membership, id MemberID) (MemberInfo, bool) {
	if i := slices.IndexFunc(members.Members, func(m MemberInfo) bool { return m.ID == id }); i >= 0 {
		return members.Members[i], true
	}
	return MemberInfo{}, false
}

func hasJoined(m MemberInfo) bool {
	return !m.Invited && m.CaughtUp && (m.Standing == StandingVoter || m.Standing == StandingNonVoter)
}

func (c MemberChange) await(ctx context.Context, config Config, done func(MemberInfo) bool) error {
	for {
		members, err := Members(ctx, config)
		if err != nil {
			return fmt.Errorf("waiting for member %d: %w", c.ID, err)
		}
		member, found := memberOf(members, c.ID)
		if !found {
			return fmt.Errorf("member %d has been removed meanwhile", c.ID)
		}
		if c.Progress != nil {
			c.Progress(member, members.CommitPosition)
		}
		if done(member) {
			return nil
		}
		if !dial.Pause(ctx, memberPoll) {
			return fmt.Errorf("waiting for member %d, which is %s: %w", c.ID, member.Standing, context.Cause(ctx))
		}
	}
}
