package server

import (
	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/core"
	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/schema"
)

func (c *Commands) closeSessions(r *request, args lockstep.CloseRequest) (lockstep.ClosedSessions, error) {
	request := &batch.SessionClose{CloseRequest: args, By: r.who.Name}
	// An entry that fails this check would stop every member that reads it.
	if err := request.Check(); err != nil {
		return lockstep.ClosedSessions{}, &core.Declined{Reason: err}
	}
	applied, err := c.turns.act(r.turn, batch.ClusterActionRequest{Action: schema.ActionCloseSessions, Close: request})
	decided := applied.Close
	switch {
	case err != nil:
	case decided.Ambiguous:
		err = core.Declinef("%d principals have a session named %q, so give the principal too", decided.Matched, args.Name)
	case decided.Matched == 0:
		err = core.Declinef("there is no such session")
	default:
		c.Logger.Info("an operator has closed sessions", "count", decided.Closed, "session", args.ID, "name", args.Name, "principal", args.Principal,
			"reason", args.Reason, "discard", args.Discard, "by", r.who.Name, "position", decided.Position)
	}
	return decided.ClosedSessions, err
}
