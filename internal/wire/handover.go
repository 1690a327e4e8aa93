package wire

import (
	"github.com/lockstep-rsm/lockstep"
)

// CommandTransfer takes TransferArgs, and gives a Handover.
const CommandTransfer = "transfer"

// TransferArgs names the next leader, or has 0 for any.
type TransferArgs struct {
	To lockstep.MemberID `json:"to,omitempty"`
}
