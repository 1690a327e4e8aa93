package testkit

import (
	"context"
	"testing"
	"time"
)

const (
	// Patience bounds a wait for something that must happen. It is far above what a busy machine needs.
	Patience = time.Minute

	pollInterval = 10 * time.Millisecond
)

// Await fails the test unless a condition comes to hold within Patience.
func Await(t testing.TB, what string, condition func() bool) {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	if Poll(ctx, pollInterval, condition) != nil {
		t.Fatalf("gave up waiting until %s", what)
	}
}

// Poll waits until a condition holds, or the context ends.
func Poll(ctx context.Context, interval time.Duration, condition func() bool) error {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for !condition() {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-ticker.C:
		}
	}
	return nil
}
