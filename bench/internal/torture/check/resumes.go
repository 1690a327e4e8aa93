package check

import (
	"context"
	"fmt"
	"time"

	"github.com/lockstep-rsm/lockstep/bench/internal/torture/history"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
)

// Patience is the usual bound on a wait for a cluster that has no fault. It is far above what a busy machine needs.
const Patience = testkit.Patience

// Resumes is the one check that is made during a run: it is a violation if something fails, or takes
// longer than patience. The state, such as the members' status, goes into the text.
func Resumes(ctx context.Context, patience time.Duration, what string, state func() any, do func(context.Context) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		defer cancel()
		sleepWhileRunning(ctx, patience)
	}()
	if err := do(ctx); err != nil {
		return history.Violation{Check: "resumes", Text: fmt.Sprintf("waiting up to %v for %s: %v; the members say %+v", patience, what, err, state())}
	}
	return nil
}

// sleepWhileRunning counts short sleeps instead of reading a clock. No cluster can keep a leader while this process,
// which is its network, is starved of processor time, and that time is not held against it.
func sleepWhileRunning(ctx context.Context, patience time.Duration) {
	const nap = 10 * time.Millisecond
	_ = testkit.Poll(ctx, nap, func() bool {
		patience -= nap
		return patience < 0
	})
}
