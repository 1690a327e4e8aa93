package engine

import (
	"context"
	"errors"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/dial"
)

var errNoReadIndex = errors.New("no leader has confirmed the commit position")

// ReadPosition returns a position that covers all that was committed, anywhere, before the call.
func (e *Engine) ReadPosition(ctx context.Context, timeout time.Duration) (lockstep.Position, error) {
	// A follower may know an entry to be committed before its leader does. So while this member leads the term, it waits
	// for all that it has announced. The ack nearly always comes before the answer to the heartbeat that confirms the read.
	term := e.config.Log.State().Term
	announced := lockstep.Position(e.commits.lastAnnounced(uint64(term)))
	timeout = max(timeout, e.config.ElectionTimeout)
	deadline := time.Now().Add(timeout)
	for pause := time.Millisecond; ctx.Err() == nil; pause = 2*pause + time.Millisecond {
		if err := e.awaitReadIndex(ctx, timeout); err != nil {
			return 0, err
		}
		if position := e.config.Log.CommitPosition(); position >= LastProposal(e.config.Log, announced) {
			return position, nil
		}
		if e.config.Log.State().Term != term || time.Now().After(deadline) {
			return 0, errNoReadIndex
		}
		dial.Pause(ctx, pause)
	}
	return 0, ctx.Err()
}

func (e *Engine) awaitReadIndex(ctx context.Context, timeout time.Duration) error {
	request, err := e.host.ReadIndex(shard, timeout)
	if err != nil {
		return err
	}
	select {
	case result := <-request.ResultC():
		// It completes once Update has moved the commit position that far, which after a failure it does not.
		if !result.Completed() || e.Err() != nil {
			return errNoReadIndex
		}
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
