package consensus

import (
	"errors"

	"github.com/lockstep-rsm/lockstep/consensus/members"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

// serveAcceptLoss is for a cluster without a leader, so the operator's client asks each member itself.
func (m *Module) serveAcceptLoss(call *adminCall) (any, error) {
	var args wire.AcceptLoss
	if err := call.decode(&args); err != nil {
		return nil, err
	}
	if !args.Final {
		err := m.replica.Members.AcceptLoss(call.ctx, args.Term)
		if errors.Is(err, members.ErrHasLeader) {
			err = declination{err}
		}
		return nil, err
	}
	if m.replica.Members.Accepted().Term < args.Term {
		return nil, declined("member %d has not been told of the loss", m.member)
	}
	m.logger.Warn("an operator has accepted that entries may be lost, so the next leader begins a new history", "principal", call.who.Name)
	return nil, m.replica.Members.EndDoubt()
}
