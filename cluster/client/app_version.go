package client

import (
	"context"

	"github.com/lockstep-rsm/lockstep/internal/wire"
)

// ActivateVersion puts an application version in force, and returns a position at which it is. It returns
// ErrDeclined unless every voter answers that it supports the version, and for one below that in force.
// There is no way back.
func ActivateVersion(ctx context.Context, config Config, version uint32) (Position, error) {
	var applied wire.Applied
	err := request{command: wire.CommandActivate, args: wire.Activation{Version: version}}.toLeader(ctx, config, &applied)
	return applied.Position, err
}
