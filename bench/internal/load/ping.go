package load

import (
	"context"
	"fmt"

	"github.com/lockstep-rsm/lockstep/cluster/client"
)

// Ping sends message n on each session and checks its replies, untimed. The sessions stay open.
func Ping(ctx context.Context, sources []Source, n uint64) error {
	ctx, cancel := context.WithTimeout(ctx, defaultPatience)
	defer cancel()
	for i, source := range sources {
		if _, err := source.Send(ctx, source.Message(n)); err != nil {
			return fmt.Errorf("session %d of %d: %w", i+1, len(sources), err)
		}
	}
	one := make([]client.Reply, 0, 1)
	for i, source := range sources {
		for answered := false; !answered; {
			replies, err := source.ReceiveBatch(ctx, one)
			if err == nil {
				answered, err = source.Check(replies[0].Cause, replies[0].Payload)
				answered = answered && replies[0].Cause == n
			}
			if err != nil {
				return fmt.Errorf("session %d of %d, message %d: %w", i+1, len(sources), n, err)
			}
		}
	}
	return nil
}
