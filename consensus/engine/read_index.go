package engine

import (
	"context"
	"errors"
	"time"

	"github.com/lockstep-rsm/lockstep"
)

var errNoReadIndex = errors.New("no leader has confirmed the commit position")

// ReadPosition returns a position that covers all that was committed, anywhere, before the call.
func (e *Engine) ReadPosition(ctx context.Context, timeout time.Duration) (lockstep.Position, error) {
	request, err := e.host.ReadIndex(shard, max(timeout, e.config.ElectionTimeout))
	if err != nil {
		return 0, err
	}
	select {
	case result := <-request.ResultC():
		// It completes once Update has moved the commit position that far, which after a failure it does not.
		if !result.Completed() || e.Err() != nil {
			return 0, errNoReadIndex
		}
		return e.config.Log.CommitPosition(), nil
	case <-ctx.Done():
		return 0, ctx.Err()
	}
}
