package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/lockstep-rsm/lockstep/bench/harness"
	"github.com/lockstep-rsm/lockstep/bench/harness/machine"
	"github.com/lockstep-rsm/lockstep/bench/harness/report"
	"github.com/lockstep-rsm/lockstep/bench/peers"
)

// comparison runs rounds in which each system has a turn, and reverses their order from one round to
// the next, so that a machine whose speed drifts favours none.
type comparison struct {
	quick   bool
	rounds  int
	options harness.Options
	// deadline, unless zero, is when the last round should have ended.
	deadline   time.Time
	contenders []contender
	report     *report.Report
}

// contender is a system in a layout. turn starts it, adds a trial of each load to the report, and ends it.
type contender struct {
	name string
	turn func(context.Context) error
}

// run goes on after a system fails, so that the others' figures are not lost, and then reports it.
func (c *comparison) run(ctx context.Context) error {
	floor, err := machine.MeasureFloor(ctx, c.options.Dir, min(c.options.Duration, 300*time.Millisecond))
	if err != nil {
		return err
	}
	c.report.Floor = &floor
	var failures []error
	var longest time.Duration
	order := slices.Clone(c.contenders)
	for round := 1; round <= c.rounds; round++ {
		start := time.Now()
		if round > 1 && !c.deadline.IsZero() && start.Add(longest).After(c.deadline) {
			c.note("Only %d of %d rounds fitted in the time.", round-1, c.rounds)
			break
		}
		fmt.Fprintf(c.options.Progress, "round %d of %d\n", round, c.rounds)
		for _, contender := range order {
			if err := contender.turn(ctx); ctx.Err() != nil {
				return context.Cause(ctx)
			} else if err != nil {
				failures = append(failures, fmt.Errorf("%s: %w", contender.name, err))
				c.note("Failed in round %d: %s", round, contender.name)
			}
		}
		slices.Reverse(order)
		longest = max(longest, time.Since(start))
	}
	return errors.Join(failures...)
}

func (c *comparison) note(format string, args ...any) {
	note := fmt.Sprintf(format, args...)
	c.report.Notes = append(c.report.Notes, note)
	fmt.Fprintln(c.options.Progress, note)
}

// loads are the same for every system, but for the depths at which each has its peak. The heavy ones
// come last, so that their aftermath falls on no measurement of latency.
func (c *comparison) loads(system, layout string, peaks []int) (setups []report.Setup) {
	add := func(payload, inFlight, rate int) {
		setup := usual(system, layout)
		setup.PayloadBytes, setup.InFlight, setup.Rate = payload, inFlight, rate
		if !slices.Contains(setups, setup) {
			setups = append(setups, setup)
		}
	}
	add(usualPayload, 1, 0)
	if !c.quick {
		add(usualPayload, 0, 10_000)
		add(usualPayload, 16, 0)
		add(usualPayload, 256, 0)
	}
	add(usualPayload, 0, usualRate)
	payloads := []int{usualPayload, 32, 288, 1_024}
	if c.quick {
		payloads = payloads[:1]
	} else {
		add(usualPayload, 4_096, 0)
	}
	for _, payload := range payloads {
		for _, inFlight := range peaks {
			add(payload, inFlight, 0)
		}
	}
	return setups
}

// lockstep takes the layout and the settings from variant.
func (c *comparison) lockstep(variant harness.Case) contender {
	var cases []harness.Case
	for _, s := range c.loads(variant.System(), string(variant.Layout), []int{peakInFlight}) {
		variant.Workload, variant.InFlight, variant.Rate = harness.Echo(s.PayloadBytes), s.InFlight, s.Rate
		cases = append(cases, variant)
	}
	return contender{variant.System() + ", " + string(variant.Layout), func(ctx context.Context) error {
		result, err := harness.Run(ctx, c.options, cases...)
		if result != nil {
			c.report.Merge(result)
		}
		return err
	}}
}

func (c *comparison) peer(p peers.Peer) contender {
	return contender{p.System + ", " + p.Layout, func(ctx context.Context) (err error) {
		cluster, err := p.Start(ctx, c.options.Dir)
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, cluster.Close()) }()
		for _, s := range c.loads(p.System, p.Layout, p.PeakInFlight) {
			result, err := cluster.Run(ctx, peers.Trial{
				PayloadBytes: s.PayloadBytes, InFlight: s.InFlight, Rate: s.Rate, Warmup: c.options.Warmup, Duration: c.options.Duration,
			})
			if err != nil {
				return err
			}
			// An empty histogram would read as a latency of nothing.
			if result.Latency.TotalCount() == 0 {
				return fmt.Errorf("%v: no reply came within %v", s, c.options.Duration)
			}
			trial := report.Trial{MessagesPerSecond: float64(result.Messages) / result.Elapsed.Seconds(), Latency: result.Latency}
			c.report.Add(s, trial)
			fmt.Fprintf(c.options.Progress, "%v: %v\n", s, trial)
		}
		return nil
	}}
}
