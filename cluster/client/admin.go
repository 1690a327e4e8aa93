package client

import (
	"context"
	"fmt"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

// Snapshot has every member write an image at one position, and returns that once the leader has.
func Snapshot(ctx context.Context, config Config) (Position, error) {
	return act(ctx, config, wire.CommandSnapshot)
}

// Suspend holds back messages, new sessions and timers until Resume. Sessions do not expire meanwhile.
// It lasts across failovers and restarts.
func Suspend(ctx context.Context, config Config) (Position, error) {
	return act(ctx, config, wire.CommandSuspend)
}

// Resume ends a suspension.
func Resume(ctx context.Context, config Config) (Position, error) {
	return act(ctx, config, wire.CommandResume)
}

// Shutdown has every running member write an image at one position, and stop there even if that fails.
// Sessions stay open, and go on when the members are started again. A member that is cut off, or far
// behind, may miss it. Unlike the other requests it is not repeated if the leader fails meanwhile,
// since that could stop a cluster that has just been restarted.
func Shutdown(ctx context.Context, config Config) (Position, error) {
	return act(ctx, config, wire.CommandShutdown)
}

func act(ctx context.Context, config Config, command string) (Position, error) {
	var applied wire.Applied
	err := leaderRequest{command: command, once: command == wire.CommandShutdown}.send(ctx, config, &applied)
	return applied.Position, err
}

// Handover is a change of leader that was asked for. See [lockstep.Handover].
type Handover = lockstep.Handover

// TransferLeader has the leader hand over to a voter or, if to is 0, to any that is fit: one whose service has
// caught up, and that is neither taking a snapshot nor sick. Sessions go on, after a short pause.
// If there is no such member, or it does not take over, the error is ErrDeclined and the leader goes on serving.
//
// With 0, the request is not repeated if the leader fails meanwhile, since that could move the lead twice.
func TransferLeader(ctx context.Context, config Config, to MemberID) (Handover, error) {
	var handover Handover
	err := leaderRequest{command: wire.CommandTransfer, args: wire.TransferArgs{To: to}, once: to == 0}.send(ctx, config, &handover)
	return handover, err
}

// ActivateVersion puts an application version in force, and returns a position at which it is. It returns
// ErrDeclined unless every voter answers that it supports the version, and for one below that in force.
// There is no way back.
func ActivateVersion(ctx context.Context, config Config, version uint32) (Position, error) {
	var applied wire.Applied
	err := leaderRequest{command: wire.CommandActivate, args: wire.Activation{Version: version}}.send(ctx, config, &applied)
	return applied.Position, err
}

// AcceptClock has cluster time jump to the time that a majority of the voters' clocks show, if that is later, and
// returns it. Otherwise such a step is taken only after five minutes. Timers that come due fire, and there is no way back.
func AcceptClock(ctx context.Context, config Config) (now time.Time, err error) {
	err = leaderRequest{command: wire.CommandAcceptClock}.send(ctx, config, &now)
	return now, err
}

// CloseSessions closes sessions through the log, even during a suspension. The service and each client are told
// ClosedByOperator, with the request's reason. It is for admins, and returns ErrDeclined if no session matches.
//
// If the leader fails meanwhile, only a request for an id, without Discard, is repeated. Another could close a later
// session, or find none.
func CloseSessions(ctx context.Context, config Config, request lockstep.CloseRequest) (closed lockstep.ClosedSessions, err error) {
	if err := (&batch.SessionClose{CloseRequest: request}).Check(); err != nil {
		return closed, fmt.Errorf("%w: %w", ErrDeclined, err)
	}
	err = leaderRequest{command: wire.CommandCloseSessions, args: request, once: request.ID == 0 || request.Discard}.send(ctx, config, &closed)
	return closed, err
}
