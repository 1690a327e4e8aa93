package changes

import (
	"cmp"
	"math/rand/v2"

	"github.com/lockstep-rsm/lockstep/consensus/core"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/members"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

// maxMembers includes the non-voters and the invited.
const maxMembers = 16

// Move is the next step towards a goal. It is zero once that is reached.
type Move struct {
	step    members.Step
	replica ids.Replica
	// judge, if set, must pass on a fresh checkup.
	judge func(checkup) error
}

func removal(replica ids.Replica) Move {
	return Move{members.Remove, replica, func(s checkup) error { return s.mayRemove(replica) }}
}

func replacement(replica ids.Replica) Move {
	return Move{members.Remove, replica, func(s checkup) error { return s.mayReplace(replica) }}
}

func promotion(replica ids.Replica) Move {
	return Move{members.Promote, replica, func(s checkup) error { return s.mayPromote(replica) }}
}

// Goal is one of an operator's commands. It gives the next move from a membership, or declines.
type Goal func(membership members.Membership, args wire.MemberArgs) (Move, error)

// Add invites a member.
func Add(membership members.Membership, args wire.MemberArgs) (Move, error) {
	replica, invitation := membership.Of(args.ID)
	staysOut := standingOf(membership, replica) == lockstep.StandingNonVoter
	if invitation != 0 {
		staysOut = invitation.IsStandby()
	}
	switch {
	case replica == 0 && invitation == 0 && len(listed(membership)) >= maxMembers:
		return Move{}, core.Declinef("a cluster may have %d members at most, with its non-voters and the invited", maxMembers)
	case replica == 0 && invitation == 0:
		return Move{step: members.AddNonVoter, replica: ids.Joiner(args.ID, ids.Directory(rand.Uint64()), false).Invitation(args.NonVoter)}, nil
	case staysOut && !args.NonVoter:
		return Move{}, core.Declinef("member %d has been added as a non-voter; promote it, or remove it first", args.ID)
	case !staysOut && args.NonVoter:
		return Move{}, core.Declinef("member %d has been added as a voter; remove it first", args.ID)
	}
	return Move{}, nil
}

// Remove takes the invitation last, since that of a replacement could not be made a second time.
func Remove(membership members.Membership, args wire.MemberArgs) (Move, error) {
	if replica, invitation := membership.Of(args.ID); membership.Votes[replica] {
		return removal(replica), nil
	} else if replica != 0 || invitation != 0 {
		return Move{step: members.Remove, replica: cmp.Or(replica, invitation)}, nil
	}
	for removed := range membership.Removed {
		if removed.Member() == args.ID {
			return Move{}, nil
		}
	}
	return Move{}, noSuchMember(membership, args.ID)
}

// Promote gives a non-voter a vote.
func Promote(membership members.Membership, args wire.MemberArgs) (Move, error) {
	switch replica, invitation := membership.Of(args.ID); {
	case replica == 0 && invitation == 0:
		return Move{}, noSuchMember(membership, args.ID)
	case replica == 0:
		return Move{}, core.Declinef("member %d is invited, and its node has yet to join", args.ID)
	case membership.Votes[replica]:
		return Move{}, nil
	default:
		return promotion(replica), nil
	}
}

// Replace invites a new directory to take the place of a member's.
func Replace(membership members.Membership, args wire.MemberArgs) (Move, error) {
	replica, invitation := membership.Of(args.ID)
	switch {
	case replica == 0 && invitation == 0:
		return Move{}, noSuchMember(membership, args.ID)
	case invitation != 0 || replica != args.Replica:
		return Move{}, nil
	}
	next := Move{step: members.AddNonVoter, replica: replica.Invitation(standingOf(membership, replica) == lockstep.StandingNonVoter)}
	if membership.Votes[replica] {
		next.judge = replacement(replica).judge
	}
	return next, nil
}

func noSuchMember(membership members.Membership, id lockstep.MemberID) error {
	return core.Declinef("there is no member %d; the members are %v", id, listed(membership))
}
