package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/lockstep-rsm/lockstep/bench/harness"
	"github.com/lockstep-rsm/lockstep/bench/harness/report"
	"github.com/lockstep-rsm/lockstep/bench/internal/scenario"
	"github.com/lockstep-rsm/lockstep/bench/peers"
)

// side is a system that a ratio has above or below its line.
type side string

const (
	thisBuild side = "this build"
	spinning  side = "this build with spin"
	release   side = "the release"
	aeron     side = "aeron"
)

// ratioTarget bounds a figure of one side over the same figure of another: a throughput from below, a latency from above.
type ratioTarget struct {
	row, title   string
	figure       string
	ours, theirs side
	bound        float64
}

func ratioTargets() []ratioTarget {
	return []ratioTarget{
		{"peak-aeron", "Peak, 64 B, against Aeron's", "peak", thisBuild, aeron, 3},
		{"peak", "Peak, 64 B, against the release's", "peak", thisBuild, release, 1.4},
		{"peak-1k", "Peak, 1,024 B, against the release's", "peak-1k", thisBuild, release, 1.8},
		{"exchange", "The exchange, against the release's", "exchange", thisBuild, release, 1.3},
		{"p50", "p50, one in flight, against the release's", "p50", thisBuild, release, 0.8},
		{"p50-10k", "p50 at 10,000/s, against the release's", "p50-10k", thisBuild, release, 0.8},
		{"spin-p50", "p50, one in flight, spin against Aeron's", "p50", spinning, aeron, 1},
		{"spin-p99", "p99 at 100,000/s, spin against none", "p99", spinning, thisBuild, 1},
		{"p99", "p99 at 100,000/s, against Aeron's", "p99", thisBuild, aeron, 0.5},
		{"link", "1,024 B at 30 ms, against the release's", "link", thisBuild, release, 4},
		{"flood-small", "p50 beside one flooder, against the release's", "flood-small", thisBuild, release, 1.0 / 3},
		{"flood-large", "p50 beside sixteen of 1 MiB, against the release's", "flood-large", thisBuild, release, 1.0 / 3},
	}
}

func targetRows() (rows []string) {
	for _, t := range ratioTargets() {
		rows = append(rows, t.row)
	}
	return append(rows, "failover", "handover")
}

// targetsRun measures the chosen rows of the table of targets.
type targetsRun struct {
	comparison
	rows             []string
	order            figuresOrder
	kills, handovers int
	// measured has, for each side and group, an entry for every round. That of a failed turn is empty.
	measured map[turn][]values
}

// turn is one side's measurement of one group of figures.
type turn struct {
	side  side
	group string
}

// measureFigures measures figures of one group once, on a new cluster.
type measureFigures func(context.Context, []figure) (values, error)

func targetsCommand() *cobra.Command {
	var shared sharedFlags
	var r targetsRun
	cmd := &cobra.Command{
		Use:   "targets",
		Short: "Measure this build against its targets, beside the last release and Aeron Cluster",
		Long: `Measure this build against its targets, beside the last release and Aeron Cluster with fsync.

A ratio is the median of those of the rounds, whose order alternates. All rows take about twelve minutes.
The release is built from the history of this clone. Aeron needs Java and Maven.`,
		Args: cobra.NoArgs,
	}
	flags := cmd.Flags()
	flags.StringSliceVar(&r.rows, "rows", targetRows(), "the rows to measure")
	flags.IntVar(&r.rounds, "repeats", 6, "rounds")
	flags.DurationVar(&r.order.Duration, "duration", 1500*time.Millisecond, "measured time of a trial; twice that beside a flood")
	flags.DurationVar(&r.order.BurnIn, "burn-in", 4*time.Second, "saturate each new Lockstep cluster for this long first, but for floods and delayed links")
	flags.IntVar(&r.order.InFlight, "in-flight", peakInFlight, "messages in flight at the peaks of both builds")
	flags.IntVar(&r.kills, "kills", 20, "times to send the leader SIGKILL")
	flags.IntVar(&r.handovers, "handovers", 50, "times to have the leader hand over")
	shared.register(cmd)

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := cmp.Or(r.check(), checkPaths(shared.json)); err != nil {
			return err
		}
		r.order.Dir, r.order.NodeLogs = shared.dataDir(), shared.nodeLogs
		r.options = harness.Options{
			Warmup: r.order.Duration / 5, Duration: r.order.Duration, Dir: r.order.Dir, Progress: cmd.ErrOrStderr(), NodeLog: shared.nodeLog(cmd),
		}
		r.report = report.New(r.order.Dir)
		if err := r.plan(cmd.Context(), r.prepare); err != nil {
			return err
		}
		// What was measured is written whatever fails later.
		roundsErr := r.run(cmd.Context())
		gaps, gapsErr := r.measureGaps(cmd.Context())
		verdicts := append(r.judgeRatios(), gaps...)
		fmt.Fprintf(cmd.OutOrStdout(), "Commit:  %s, against release %.7s\nMachine: %v\nFloor:   %v\n\n", r.report.Commit, releaseCommit, r.report.Machine, r.report.Floor)
		return errors.Join(roundsErr, gapsErr, writeVerdicts(cmd.OutOrStdout(), verdicts), writeJSON(shared.json, map[string]any{
			"date": r.report.Date, "commit": r.report.Commit, "release": releaseCommit,
			"machine": r.report.Machine, "floor": r.report.Floor, "targets": verdicts,
		}))
	}
	return cmd
}

func (r *targetsRun) check() error {
	for _, row := range r.rows {
		if !slices.Contains(targetRows(), row) {
			return fmt.Errorf("--rows takes any of %s, not %q", strings.Join(targetRows(), ", "), row)
		}
	}
	if r.order.InFlight < 2 {
		return fmt.Errorf("--in-flight must be 2 at least, not %d", r.order.InFlight)
	}
	return cmp.Or(positive("repeats", r.rounds), positive("duration", r.order.Duration), notNegative("burn-in", r.order.BurnIn),
		positive("kills", r.kills), positive("handovers", r.handovers))
}

func (r *targetsRun) chosen() []ratioTarget {
	return slices.DeleteFunc(ratioTargets(), func(t ratioTarget) bool { return !slices.Contains(r.rows, t.row) })
}

// plan makes a contender of each turn that the chosen rows need. A group's turns follow one another, so that the
// machine has little time to drift between the two sides of a ratio.
func (r *targetsRun) plan(ctx context.Context, prepare func(context.Context, side) (measureFigures, error)) error {
	all := figures(r.order.InFlight)
	sides := map[side]measureFigures{}
	r.measured = map[turn][]values{}
	for _, first := range slices.CompactFunc(slices.Clone(all), func(a, b figure) bool { return a.group == b.group }) {
		for _, s := range []side{spinning, aeron, thisBuild, release} {
			wanted := slices.DeleteFunc(slices.Clone(all), func(f figure) bool { return f.group != first.group || !r.needs(s, f) })
			if len(wanted) == 0 {
				continue
			}
			if sides[s] == nil {
				measure, err := prepare(ctx, s)
				if err != nil {
					return err
				}
				sides[s] = measure
			}
			t := turn{s, first.group}
			name := fmt.Sprintf("%s, %s", t.group, t.side)
			r.contenders = append(r.contenders, contender{name, func(ctx context.Context) error {
				fmt.Fprintf(r.options.Progress, "%s:\n", name)
				v, err := sides[s](ctx, wanted)
				r.measured[t] = append(r.measured[t], v)
				return err
			}})
		}
	}
	return nil
}

func (r *targetsRun) needs(s side, f figure) bool {
	return slices.ContainsFunc(r.chosen(), func(t ratioTarget) bool { return t.figure == f.name && (t.ours == s || t.theirs == s) })
}

// prepare builds what a side needs.
func (r *targetsRun) prepare(ctx context.Context, s side) (measureFigures, error) {
	if s == aeron {
		return r.prepareAeron(ctx)
	}
	if s != release {
		program, err := os.Executable()
		return r.measureWith(program, s == spinning), err
	}
	dir, err := releaseDir()
	if err != nil {
		return nil, err
	}
	fmt.Fprintf(r.options.Progress, "building release %.7s\n", releaseCommit)
	program, err := buildRelease(ctx, dir)
	return r.measureWith(program, false), err
}

// measureWith runs a build's figures command. This build has a new process for each turn too, as the release must.
func (r *targetsRun) measureWith(program string, spin bool) measureFigures {
	return func(ctx context.Context, wanted []figure) (v values, err error) {
		order := r.order
		order.Spin = spin
		for _, f := range wanted {
			order.Names = append(order.Names, f.name)
		}
		encoded, err := json.Marshal(order)
		if err != nil {
			return nil, err
		}
		child := exec.CommandContext(ctx, program, "figures", string(encoded))
		child.Stderr = r.options.Progress
		output, err := child.Output()
		if err == nil {
			err = json.Unmarshal(output, &v)
		}
		return v, err
	}
}

func (r *targetsRun) prepareAeron(ctx context.Context) (measureFigures, error) {
	ready, skipped := peers.Prepare(ctx, r.options.Progress, string(aeron))
	i := slices.IndexFunc(ready, func(p peers.Peer) bool { return p.Layout == string(harness.Processes) })
	if i < 0 {
		return nil, fmt.Errorf("some rows need Aeron; choose the others with --rows: %w", errors.Join(skipped...))
	}
	return func(ctx context.Context, wanted []figure) (values, error) {
		c := comparison{quick: true, options: r.options, report: new(report.Report)}
		if err := c.peer(ready[i]).turn(ctx); err != nil {
			return nil, err
		}
		return valuesIn(c.report.Rows, wanted), nil
	}, nil
}

func (r *targetsRun) judgeRatios() (verdicts []verdict) {
	all := figures(r.order.InFlight)
	for _, t := range r.chosen() {
		f := all[slices.IndexFunc(all, func(f figure) bool { return f.name == t.figure })]
		verdicts = append(verdicts, t.judge(r.measured[turn{t.ours, f.group}], r.measured[turn{t.theirs, f.group}], f.unit))
	}
	return verdicts
}

// measureGaps needs no rounds, since these targets are no ratios. A scenario that fails has no figure.
func (r *targetsRun) measureGaps(ctx context.Context) (verdicts []verdict, err error) {
	s := scenario.Setting{Workload: harness.Echo(usualPayload), Dir: r.options.Dir, Progress: r.options.Progress, NodeLog: r.options.NodeLog}
	if slices.Contains(r.rows, "failover") {
		result, failure := scenario.Failover(ctx, s, []string{scenario.Killed}, r.kills, usualRate)
		if failure != nil {
			result.Gaps, err = nil, fmt.Errorf("failover: %w", failure)
		}
		verdicts = append(verdicts,
			judgeGaps("failover", "Leader killed under load, median gap", result.Gaps, median, 150),
			judgeGaps("failover", "Leader killed under load, worst gap", result.Gaps, slices.Max, 500))
	}
	if slices.Contains(r.rows, "handover") {
		result, failure := scenario.Handover(ctx, s, r.handovers, usualRate)
		if failure != nil {
			result.Gaps, err = nil, errors.Join(err, fmt.Errorf("handover: %w", failure))
		}
		verdicts = append(verdicts, judgeGaps("handover", "Handover under load, median gap", result.Gaps, median, 10))
	}
	return verdicts, err
}
