package client

import (
	"context"
	"fmt"

	"github.com/lockstep-rsm/lockstep/internal/wire"
)

// Loss describes a cluster that waits for members which may have entries that the others have lost.
type Loss struct {
	// InDoubt is the members that may have lost some, and Absent those that do not answer.
	InDoubt []MemberID `json:"in_doubt"`
	Absent  []MemberID `json:"absent"`
}

// AcceptLoss has such a cluster go on without the absent members. Messages that were acknowledged may be gone, so it
// begins a new history, as after a restore: sessions, cursors and watches from before get ErrOtherIncarnation.
//
// Confirm, unless it is nil, is asked before anything is changed. The error is ErrDeclined if the cluster has a leader,
// if no member is in doubt, or if too few answer to elect one.
func AcceptLoss(ctx context.Context, config Config, confirm func(Loss) error) (loss Loss, err error) {
	c, err := newConnector(config)
	if err != nil {
		return loss, err
	}
	defer c.close()
	status, err := c.status(ctx)
	if err != nil {
		return loss, err
	}
	var args wire.AcceptLoss
	var present []MemberStatus
	voters := 0
	for _, m := range status.Members {
		if m.Role == Unreachable {
			loss.Absent = append(loss.Absent, m.ID)
		} else if m.Role != NonVoter {
			present, args.Term = append(present, m), max(args.Term, m.Term)
		}
		if m.InDoubt && m.Role != NonVoter {
			loss.InDoubt = append(loss.InDoubt, m.ID)
		}
		if listed := status.View.Member(m.ID); m.Role != NonVoter && (listed.ID == 0 || listed.Voter) {
			voters++
		}
	}
	// Two voters may wait for a member whose promotion they cannot tell from a committed one.
	awaitsNobody := len(present) == voters && (voters != 2 || len(loss.Absent) == 0)
	switch {
	case status.Leader != 0:
		return loss, fmt.Errorf("%w: member %d leads, so there is no loss to accept", ErrDeclined, status.Leader)
	case len(present) <= voters/2:
		return loss, fmt.Errorf(`%w: only %d of %d voters answer; start the others, or see "lockstep recover"`, ErrDeclined, len(present), voters)
	case len(loss.InDoubt) == 0 || awaitsNobody:
		return loss, fmt.Errorf("%w: no member in doubt waits for one that is absent, so there is no loss to accept", ErrDeclined)
	case confirm != nil:
		if err := confirm(loss); err != nil {
			return loss, err
		}
	}
	return loss, c.announceLoss(ctx, present, args)
}

// announceLoss goes round twice, so that whichever member is elected knows of it.
func (c *connector) announceLoss(ctx context.Context, members []MemberStatus, args wire.AcceptLoss) error {
	for _, args.Final = range []bool{false, true} {
		for _, m := range members {
			if err := c.call(ctx, m.Address, wire.CommandAcceptLoss, args, new(any)); err != nil {
				return fmt.Errorf("telling member %d: %w", m.ID, err)
			}
		}
	}
	return nil
}
