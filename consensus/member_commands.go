package consensus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/lockstep-rsm/lockstep/consensus/members"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

// Each command states a goal, and takes whatever steps the membership of the moment still lacks. So any may be
// repeated, to this leader or the next. Adding and replacing only record an invitation; see member_steward.go.

const (
	// maxMembers includes the non-voters and the invited.
	maxMembers = 16
	// A command that the members' health speaks against is judged this many times before it is declined, since
	// one that has just started, or has just met a new leader, is well a moment later.
	judgements = 4
	// stepPause comes between two attempts at a step.
	stepPause = 100 * time.Millisecond
)

// move is the next step towards a goal. It is zero once that is reached.
type move struct {
	step    members.Step
	replica ids.Replica
	// judge, if set, must pass on a fresh checkup.
	judge func(checkup) error
}

func removal(replica ids.Replica) move {
	return move{members.Remove, replica, func(s checkup) error { return s.mayRemove(replica) }}
}

func replacement(replica ids.Replica) move {
	return move{members.Remove, replica, func(s checkup) error { return s.mayReplace(replica) }}
}

func promotion(replica ids.Replica) move {
	return move{members.Promote, replica, func(s checkup) error { return s.mayPromote(replica) }}
}

// goal gives the next move, or declines.
type goal func(membership members.Membership, args wire.MemberArgs) (move, error)

func addMember(membership members.Membership, args wire.MemberArgs) (move, error) {
	replica, invitation := membership.Of(args.ID)
	staysOut := standingOf(membership, replica) == wire.StandingNonVoter
	if invitation != 0 {
		staysOut = invitation.IsStandby()
	}
	switch {
	case replica == 0 && invitation == 0 && len(listed(membership)) >= maxMembers:
		return move{}, declined("a cluster may have %d members at most, with its non-voters and the invited", maxMembers)
	case replica == 0 && invitation == 0:
		return move{step: members.AddNonVoter, replica: ids.Joiner(args.ID, ids.Directory(rand.Uint64()), false).Invitation(args.NonVoter)}, nil
	case staysOut && !args.NonVoter:
		return move{}, declined("member %d has been added as a non-voter; promote it, or remove it first", args.ID)
	case !staysOut && args.NonVoter:
		return move{}, declined("member %d has been added as a voter; remove it first", args.ID)
	}
	return move{}, nil
}

// removeMember takes the invitation last, since that of a replacement could not be made a second time.
func removeMember(membership members.Membership, args wire.MemberArgs) (move, error) {
	if replica, invitation := membership.Of(args.ID); membership.Votes[replica] {
		return removal(replica), nil
	} else if replica != 0 || invitation != 0 {
		return move{step: members.Remove, replica: cmp.Or(replica, invitation)}, nil
	}
	for removed := range membership.Removed {
		if removed.Member() == args.ID {
			return move{}, nil
		}
	}
	return move{}, noSuchMember(membership, args.ID)
}

func promoteMember(membership members.Membership, args wire.MemberArgs) (move, error) {
	switch replica, invitation := membership.Of(args.ID); {
	case replica == 0 && invitation == 0:
		return move{}, noSuchMember(membership, args.ID)
	case replica == 0:
		return move{}, declined("member %d is invited, and its node has yet to join", args.ID)
	case membership.Votes[replica]:
		return move{}, nil
	default:
		return promotion(replica), nil
	}
}

func replaceMember(membership members.Membership, args wire.MemberArgs) (move, error) {
	replica, invitation := membership.Of(args.ID)
	switch {
	case replica == 0 && invitation == 0:
		return move{}, noSuchMember(membership, args.ID)
	case invitation != 0 || replica != args.Replica:
		return move{}, nil
	}
	next := move{step: members.AddNonVoter, replica: replica.Invitation(standingOf(membership, replica) == wire.StandingNonVoter)}
	if membership.Votes[replica] {
		next.judge = replacement(replica).judge
	}
	return next, nil
}

func noSuchMember(membership members.Membership, id ids.Member) error {
	return declined("there is no member %d; the members are %v", id, listed(membership))
}

func serveMemberChange(next goal) func(*Module, *adminCall) (any, error) {
	return func(m *Module, call *adminCall) (any, error) {
		var args wire.MemberArgs
		switch err := call.decode(&args); {
		case err != nil:
			return nil, err
		case args.ID == 0 || args.ID > ids.MaxMember:
			return nil, declined("a member's id is from 1 to %d", ids.MaxMember)
		case m.config.Engine.Transport.Listener == nil:
			return nil, declined("this cluster of one takes no peers; give its node a peer_address, and restart it")
		}
		position, err := m.pursue(call, next, args)
		return wire.Applied{Position: position}, err
	}
}

// pursue returns the position of the latest change, once the goal is reached.
func (m *Module) pursue(call *adminCall, next goal, args wire.MemberArgs) (ids.Position, error) {
	ctx := call.ctx
	for judged, proposed := 0, false; ; {
		membership, err := m.leadersMembership(ctx)
		if err != nil {
			return 0, err
		}
		move, err := next(membership, args)
		if err == nil && move.step == 0 {
			return membership.Changed, nil
		} else if err == nil {
			// An attempt that its client has given up must not undo what that client has asked for since.
			if err := m.inTurn(call, func(*leadership) {}); err != nil {
				return 0, err
			}
			err, judged = m.take(ctx, membership, move), judged+1
		} else {
			judged = judgements
		}
		switch isDeclined := errors.As(err, new(declination)); {
		case errors.Is(err, errDeposed):
			return 0, err
		case isDeclined && judged >= judgements && proposed:
			return 0, fmt.Errorf("the change may be partly made, and cannot be finished now: %s", err.Error())
		case isDeclined && judged >= judgements:
			return 0, err
		case !isDeclined:
			proposed = true
		}
		if err != nil {
			pause(ctx, stepPause)
		}
	}
}

// leadersMembership waits for the term's first batch, by which the leader has seen all earlier changes through. That need
// not be confirmed: removing a voter is a way out of a dispute.
func (m *Module) leadersMembership(ctx context.Context) (members.Membership, error) {
	for ctx.Err() == nil {
		started := false
		if err := m.asLeader(func(l *leadership) { started = m.link.Progress().Term == l.term }); err != nil {
			return members.Membership{}, err
		}
		if membership, _ := m.engine.Membership(); started {
			return membership, nil
		}
		pause(ctx, sweepInterval/5)
	}
	return members.Membership{}, errDeposed
}

// take judges a move and takes it. A leader that is to go hands over instead, and leaves the move to its successor.
func (m *Module) take(ctx context.Context, membership members.Membership, next move) error {
	if next.judge != nil {
		m.reshaping.Lock()
		defer m.reshaping.Unlock()
		// A leader that has lost its own quorum is about to find that out, and is no judge of the others.
		if s := m.checkUp(ctx, membership); !s.health[m.member].Follows {
			return errDeposed
		} else if err := next.judge(s); err != nil {
			return err
		}
	}
	if m.view.get().leader != m.member {
		return errDeposed
	}
	if next.replica.Member() == m.member && next.judge != nil {
		if _, err := m.HandOver(ctx, 0); err != nil {
			return err
		}
		return errDeposed
	}
	if next.step == members.Promote {
		m.promoted = next.replica
	}
	return m.engine.Change(ctx, membership, next.step, next.replica)
}

func (m *Module) serveMembers(call *adminCall) (any, error) {
	if err := m.asLeader(func(*leadership) {}); err != nil {
		return nil, err
	}
	defer m.listing.Add(-1)
	if m.listing.Add(1) > maxActions {
		return nil, fmt.Errorf("%d requests for the members are being answered; try again later", maxActions)
	}
	defer m.keepAlive(call)()
	membership, err := m.leadersMembership(call.ctx)
	if err != nil {
		return nil, err
	}
	s := m.checkUp(call.ctx, membership)
	// A leader that cannot read its own index may have been deposed, and not know of later changes.
	if !s.health[m.member].Follows {
		return nil, errDeposed
	}
	result := wire.Membership{Leader: m.member, CommitPosition: m.log.CommitPosition()}
	for _, id := range listed(membership) {
		replica, invitation := membership.Of(id)
		info := wire.MemberInfo{ID: id, Standing: standingOf(membership, replica), Invited: invitation != 0, Replica: replica, Health: s.health[id]}
		if address := m.roster.Address(id); replica != 0 {
			info.Address, info.PeerAddress = address.Client, address.Peer
		}
		result.Members = append(result.Members, info)
	}
	return result, nil
}
