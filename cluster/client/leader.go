package client

import (
	"context"

	"github.com/lockstep-rsm/lockstep/internal/wire"
)

// Handover says that the lead went From one member To another, which leads in Term. The two are the same if
// the member that was asked for led already.
type Handover = wire.Handover

// TransferLeader has the leader hand over to a voter or, if to is 0, to any that is fit: one whose service has
// caught up, and that is neither taking a snapshot nor low on disk space. Sessions go on, after a short pause.
// If there is no such member, or it does not take over, the error is ErrDeclined and the leader goes on serving.
//
// With 0, the request is not repeated if the leader fails meanwhile, since that could move the lead twice.
func TransferLeader(ctx context.Context, config Config, to MemberID) (Handover, error) {
	var handover Handover
	err := request{command: wire.CommandTransfer, args: wire.TransferArgs{To: to}, once: to == 0}.toLeader(ctx, config, &handover)
	return handover, err
}
