package client

import (
	"context"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/wire"
)

// AcceptClock has cluster time jump to the time that a majority of the voters' clocks show, if that is later, and
// returns it. Otherwise such a step is taken only after five minutes. Timers that come due fire, and there is no way back.
func AcceptClock(ctx context.Context, config Config) (now time.Time, err error) {
	err = request{command: wire.CommandAcceptClock}.toLeader(ctx, config, &now)
	return now, err
}
