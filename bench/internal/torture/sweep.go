// Package torture runs clusters under faults, and checks from outside that they keep their guarantees.
// docs/torture.md describes it. This package only runs many seeds, and reports; the work is below it.
package torture

import (
	"context"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/lockstep-rsm/lockstep/bench/internal/torture/check"
)

// Sweep is consecutive seeds.
type Sweep struct {
	First           uint64
	Count, Parallel int
	// StopAtFirst begins no seed after one has failed.
	StopAtFirst bool
	Output      io.Writer
}

// Run prints a line for each seed, and one for each violation. It returns an error unless all passed.
func (s Sweep) Run(ctx context.Context, run func(ctx context.Context, seed uint64) (check.Verdict, error)) error {
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	var mu sync.Mutex
	var failed []uint64
	begun, started := 0, time.Now()
	var simulated time.Duration
	var coverage check.Coverage
	next := func() (seed uint64, ok bool) {
		mu.Lock()
		defer mu.Unlock()
		if begun == s.Count || ctx.Err() != nil || (s.StopAtFirst && len(failed) > 0) {
			return 0, false
		}
		begun++
		return s.First + uint64(begun-1), true
	}
	var workers sync.WaitGroup
	for range min(s.Parallel, s.Count) {
		workers.Go(func() {
			for seed, ok := next(); ok; seed, ok = next() {
				verdict, err := run(ctx, seed)
				if err != nil {
					abort(fmt.Errorf("seed %d: %w", seed, err))
					return
				}
				mu.Lock()
				simulated += verdict.Simulated
				coverage.Add(verdict.Coverage)
				s.print(seed, verdict)
				if len(verdict.Violations) > 0 {
					failed = append(failed, seed)
				}
				mu.Unlock()
			}
		})
	}
	workers.Wait()
	if err := context.Cause(ctx); err != nil {
		return err
	}
	if coverage.Watched > 0 {
		fmt.Fprintln(s.Output, "In all,", coverage)
	}
	summary := fmt.Sprintf("%d of %d seeds passed", begun-len(failed), begun)
	if wall := time.Since(started); simulated > 0 {
		summary += fmt.Sprintf("; %v were simulated in %v, %.1f times as fast as real time",
			simulated.Round(time.Second), wall.Round(time.Millisecond), float64(simulated)/float64(wall))
	}
	fmt.Fprintln(s.Output, summary)
	slices.Sort(failed)
	if len(failed) > 0 {
		return fmt.Errorf("these seeds failed: %v", failed)
	}
	return nil
}

func (s Sweep) print(seed uint64, verdict check.Verdict) {
	if verdict.Coverage.Watched > 0 {
		verdict.Summary += fmt.Sprint("; ", verdict.Coverage)
	}
	if len(verdict.Violations) == 0 {
		fmt.Fprintf(s.Output, "seed %d: ok: %s\n", seed, verdict.Summary)
		return
	}
	fmt.Fprintf(s.Output, "seed %d: FAILED: %s; the evidence is in %s\n", seed, verdict.Summary, verdict.Kept)
	for _, violation := range verdict.Violations {
		fmt.Fprintf(s.Output, "  %v\n", violation)
	}
}
