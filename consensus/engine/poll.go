package engine

import (
	"context"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/dial"
)

// pollUntil waits until a condition holds or the patience has run out. It returns false only if the context ends first.
func pollUntil(ctx context.Context, interval, patience time.Duration, holds func() bool) bool {
	for deadline := time.Now().Add(patience); !holds() && time.Now().Before(deadline); {
		if !dial.Pause(ctx, interval) {
			return false
		}
	}
	return true
}
