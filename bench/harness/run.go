package harness

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/lockstep-rsm/lockstep/bench/harness/machine"
	"github.com/lockstep-rsm/lockstep/bench/harness/report"
	"github.com/lockstep-rsm/lockstep/bench/internal/testbed"
	"github.com/lockstep-rsm/lockstep/cluster/client"
)

// burnInFlight is the depth of the closed loop that Options.BurnIn runs.
const burnInFlight = 16_384

// maxArchiveLag is how far behind an archive may be after a trial. Work that it has put off would not be in the figures.
const maxArchiveLag = 2 * time.Second

// Options apply to every case. The zero value is usable.
type Options struct {
	// Duration is how long a trial is measured, 1 s by default. Warmup comes before it, under the same load.
	// With more than 100 sessions, each is at least 150 µs for every session.
	Warmup, Duration time.Duration
	// BurnIn is how long each new cluster is saturated before its first trial. A few seconds bring it to
	// the state in which it takes snapshots and reuses its log segments.
	BurnIn time.Duration
	// Repeats is the number of rounds, 1 by default. A round has one trial of each case.
	Repeats int
	// TimeLimit, if set, drops the rounds after the first that would end later than that.
	TimeLimit time.Duration
	// Floor adds the machine's floor to the report.
	Floor bool

	// Cluster, if set, is a running cluster to load. The cases' Nodes, Layout and TLS then do not apply.
	Cluster *client.Config
	// Dir is where the nodes' temporary directories go. The default is machine.DataDir().
	Dir string
	// ProfileDir, if set, gets a CPU profile of each process in each trial.
	ProfileDir string
	// Progress gets a line for each trial. NodeLog gets what the nodes log, from several goroutines.
	Progress, NodeLog io.Writer
}

// Run measures the cases, one cluster at a time. A reply that is wrong, lost, repeated or out of order
// is an error. After an error the report, unless it is nil, holds the trials that had finished.
func Run(ctx context.Context, options Options, cases ...Case) (*report.Report, error) {
	start := time.Now()
	options.Duration, options.Repeats = cmp.Or(options.Duration, time.Second), cmp.Or(options.Repeats, 1)
	options.Dir = cmp.Or(options.Dir, machine.DataDir())
	cases, err := prepare(ctx, options, slices.Clone(cases))
	if err != nil {
		return nil, err
	}
	r := &runner{Options: options, report: report.New(options.Dir)}
	if options.Floor {
		floor, err := machine.MeasureFloor(ctx, options.Dir, min(options.Duration, 300*time.Millisecond))
		if err != nil {
			return nil, fmt.Errorf("measure the floor: %w", err)
		}
		r.report.Floor = &floor
	}
	var longest time.Duration
	for r.round = 1; r.round <= options.Repeats; r.round++ {
		before := time.Since(start)
		if r.round > 1 && options.TimeLimit > 0 && before+longest > options.TimeLimit {
			r.report.Notes = append(r.report.Notes, fmt.Sprintf("Only %d of %d rounds fitted in the time.", r.round-1, options.Repeats))
			break
		}
		if err := r.runRound(ctx, cases); err != nil {
			return r.report, err
		}
		longest = max(longest, time.Since(start)-before)
	}
	return r.report, nil
}

// prepare finds every mistake that it can before anything is measured.
func prepare(ctx context.Context, o Options, cases []Case) ([]Case, error) {
	if o.Repeats < 0 || o.BurnIn < 0 {
		return nil, fmt.Errorf("repeats (%d) and burn-in (%v) must not be negative", o.Repeats, o.BurnIn)
	}
	for i := range cases {
		cases[i] = cases[i].withDefaults()
		if err := cases[i].validate(o); err != nil {
			return nil, err
		}
	}
	if o.Cluster != nil {
		status, err := client.Status(ctx, *o.Cluster)
		if err != nil {
			return nil, err
		}
		for i := range cases {
			cases[i].Nodes, cases[i].Layout = len(status.Members), running
			cases[i].TLS = o.Cluster.TLS != client.TLS{}
		}
	}
	if o.ProfileDir != "" {
		return cases, os.MkdirAll(o.ProfileDir, 0o750)
	}
	return cases, nil
}

type runner struct {
	Options
	report *report.Report
	round  int
}

func (r *runner) runRound(ctx context.Context, cases []Case) error {
	for rest := slices.Clone(cases); len(rest) > 0; {
		first := rest[0]
		group := slices.DeleteFunc(slices.Clone(rest), func(c Case) bool { return !first.sharesCluster(c) })
		rest = slices.DeleteFunc(rest, first.sharesCluster)
		if err := r.runGroup(ctx, group); err != nil {
			return err
		}
	}
	return nil
}

// runGroup runs cases that share a cluster.
func (r *runner) runGroup(ctx context.Context, cases []Case) (err error) {
	var t target
	if first := cases[0]; r.Cluster != nil {
		t.clients = *r.Cluster
	} else {
		bed, startErr := testbed.Start(ctx, testbed.Config{
			Dir: r.Dir, Nodes: first.Nodes, InProcess: first.Layout == Single, TLS: first.TLS,
			LinkDelay: first.LinkDelay, Spin: first.Spin, IgnoreDivergence: first.Unconfirmed, Archive: first.Archive,
			Service: first.Workload.Service, ServiceName: first.Workload.Name, Log: r.NodeLog,
		})
		if startErr != nil {
			return startErr
		}
		defer func() { err = errors.Join(err, bed.Close()) }()
		ctx, t = bed.Context(), target{clients: bed.ClientConfig(), bed: bed}
	}
	if r.BurnIn > 0 {
		burn := cases[0]
		burn.InFlight, burn.Rate, burn.Sessions = burnInFlight, 0, 1
		if _, err := t.trial(ctx, burn, burn.plan(Options{Duration: r.BurnIn}), ""); err != nil {
			return fmt.Errorf("burn-in: %w", err)
		}
	}
	for _, c := range cases {
		trial, err := t.trial(ctx, c, c.plan(r.Options), r.profilePrefix(c))
		if err != nil {
			return fmt.Errorf("%v: %w", c.setup(), err)
		}
		if c.Archive {
			if err := t.bed.CheckArchive(maxArchiveLag); err != nil {
				return fmt.Errorf("%v: %w", c.setup(), err)
			}
		}
		r.report.Add(c.setup(), trial)
		if r.Progress != nil {
			fmt.Fprintf(r.Progress, "%v: %v\n", c.setup(), trial)
		}
	}
	return nil
}
