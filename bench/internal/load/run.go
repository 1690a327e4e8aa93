package load

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"

	"github.com/lockstep-rsm/lockstep/cluster/client"
)

const (
	defaultPatience = 30 * time.Second
	// maxBurst bounds the messages between two readings of the clock.
	maxBurst = 2048
	// UntilStopped is a Duration for a run that Stop ends.
	UntilStopped = 365 * 24 * time.Hour
)

// Plan shapes a run. Exactly one of InFlight and Rate is set, and is the total over all sessions.
type Plan struct {
	// InFlight makes a closed loop, which sends a message for each one answered.
	InFlight int
	// Rate makes an open loop, which sends this many a second whatever the replies do.
	Rate             int
	Warmup, Duration time.Duration
	// Patience is how long replies may stay away, or an open loop be behind, before the run fails.
	// The default is 30 s.
	Patience time.Duration
}

// Validate says why the plan cannot run on so many sessions.
func (p Plan) Validate(sessions int) error {
	switch {
	case sessions < 1:
		return fmt.Errorf("a load needs at least one session, not %d", sessions)
	case p.InFlight < 0 || p.Rate < 0 || (p.InFlight == 0) == (p.Rate == 0):
		return fmt.Errorf("a load needs either a positive number in flight or a positive rate, not %d and %d", p.InFlight, p.Rate)
	case p.Warmup < 0 || p.Duration <= 0:
		return fmt.Errorf("a load needs a positive duration and no negative warm-up, not %v and %v", p.Duration, p.Warmup)
	case p.Rate == 0 && p.InFlight < sessions:
		return fmt.Errorf("%d in flight is fewer than one for each of %d sessions", p.InFlight, sessions)
	case p.Rate > 0 && float64(p.Rate)*p.Duration.Seconds() < 1:
		return fmt.Errorf("at %d a second, no message is due within %v", p.Rate, p.Duration)
	}
	return nil
}

// Result is what a run measured.
type Result struct {
	// Messages were answered during Elapsed, the time after the warm-up in which the run was sending.
	Messages int64
	Elapsed  time.Duration
	// Total counts the warm-up and the final drain too. It is the number sent.
	Total int64
	// Latency is in nanoseconds. It includes the final drain, so a stall at the very end counts.
	Latency *hdrhistogram.Histogram
}

// PerSecond is the throughput.
func (r Result) PerSecond() float64 { return float64(r.Messages) / r.Elapsed.Seconds() }

// Run is a load in progress. Any goroutine may call its methods.
type Run struct {
	*meter
	plan    Plan
	streams []*stream
	ctx     context.Context
	fail    context.CancelCauseFunc
	workers sync.WaitGroup
	// err is set before done is closed.
	err  error
	done chan struct{}
}

// Start takes the sessions over, and closes them when the run ends. The plan must be valid.
func Start(ctx context.Context, sources []Source, plan Plan) *Run {
	plan.Patience = cmp.Or(plan.Patience, defaultPatience)
	r := &Run{plan: plan, done: make(chan struct{})}
	r.ctx, r.fail = context.WithCancelCause(ctx)
	batch := min(cmp.Or(plan.InFlight, plan.Rate)/len(sources)+1, maxBurst)
	for i, source := range sources {
		s := &stream{Source: source, index: i, batch: make([]client.Reply, 0, batch)}
		s.ctx, s.cancel = context.WithCancel(r.ctx)
		r.streams = append(r.streams, s)
	}
	r.meter = newMeter(plan)
	if plan.Rate > 0 {
		r.startOpenLoop()
	} else {
		r.startClosedLoop()
	}
	go r.supervise(sources)
	return r
}

// work runs do on a goroutine of the group. An error ends the run.
func (r *Run) work(group *sync.WaitGroup, s *stream, do func() error) {
	group.Go(func() {
		if err := do(); err != nil {
			r.fail(fmt.Errorf("session %d of %d: %w", s.index+1, len(r.streams), err))
		}
	})
}

func (r *Run) supervise(sources []Source) {
	defer close(r.done)
	var watchdog sync.WaitGroup
	watchdog.Go(r.watch)
	r.workers.Wait()
	r.err = context.Cause(r.ctx)
	r.fail(nil)
	watchdog.Wait()
	Abandon(sources)
	for _, s := range r.streams {
		s.cancel()
		if err := s.balance(); err != nil && r.err == nil {
			r.err = fmt.Errorf("session %d of %d: %w", s.index+1, len(r.streams), err)
		}
	}
}

func (r *Run) watch() {
	ticker := time.NewTicker(r.plan.Patience / 4)
	defer ticker.Stop()
	for {
		select {
		case <-r.ctx.Done():
			return
		case <-ticker.C:
			if r.silence() > r.plan.Patience {
				r.fail(fmt.Errorf("no message was answered for %v, after %d had been", r.plan.Patience, r.Answered()))
			}
		}
	}
}

// Sleep waits for d, and returns false at once if the run has failed.
func (r *Run) Sleep(d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-r.done:
		return r.err == nil
	}
}

// Wait returns once every message has been answered and the sessions are closed, or on the first fault.
func (r *Run) Wait() (Result, error) {
	<-r.done
	if r.err != nil {
		return Result{}, r.err
	}
	if r.latency.TotalCount() == 0 {
		return Result{}, errors.New("the load ended before anything was measured")
	}
	return Result{Messages: r.measured, Elapsed: r.end() - r.from, Total: r.answered, Latency: r.latency}, nil
}
