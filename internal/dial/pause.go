package dial

import (
	"context"
	"math/rand/v2"
	"time"
)

// Pause waits for a duration, or until the context ends. It reports whether the context is still live.
func Pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// Jitter takes up to half off a pause, so that those who began to wait together do not end together.
func Jitter(pause time.Duration) time.Duration { return pause - rand.N(pause/2+1) }
