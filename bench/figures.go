package main

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/lockstep-rsm/lockstep/bench/harness"
	"github.com/lockstep-rsm/lockstep/bench/harness/report"
	"github.com/lockstep-rsm/lockstep/bench/internal/scenario"
)

// figure is a number that the targets compare. It comes from a load, or else from the fairness scenario.
type figure struct {
	name, unit string
	// group is the figures that are measured together, on one cluster.
	group string
	load  harness.Case
	of    func(report.Row) float64
	flood string
}

// figures has the heavy loads last in each group, so that their aftermath falls on no measurement of latency.
func figures(inFlight int) []figure {
	small, large := harness.Echo(usualPayload), harness.Echo(1_024)
	p50 := func(r report.Row) float64 { return r.P50 }
	p99 := func(r report.Row) float64 { return r.P99 }
	perSecond := func(r report.Row) float64 { return r.MessagesPerSecond }
	return []figure{
		{name: "p50", unit: "µs", group: "echo", of: p50, load: harness.Case{Workload: small, InFlight: 1}},
		{name: "p50-10k", unit: "µs", group: "echo", of: p50, load: harness.Case{Workload: small, Rate: 10_000}},
		{name: "p99", unit: "µs", group: "echo", of: p99, load: harness.Case{Workload: small, Rate: usualRate}},
		{name: "peak", unit: "/s", group: "echo", of: perSecond, load: harness.Case{Workload: small, InFlight: inFlight}},
		{name: "peak-1k", unit: "/s", group: "echo", of: perSecond, load: harness.Case{Workload: large, InFlight: inFlight}},
		{name: "exchange", unit: "/s", group: "exchange", of: perSecond, load: harness.Case{Workload: exchange(), InFlight: inFlight}},
		{name: "link", unit: "/s", group: "link", of: perSecond, load: harness.Case{Workload: large, InFlight: inFlight, LinkDelay: 30 * time.Millisecond}},
		{name: "flood-small", unit: "µs", group: "fairness", flood: "small"},
		{name: "flood-large", unit: "µs", group: "fairness", flood: "large"},
	}
}

// values holds one measurement of some figures, by name.
type values map[string]float64

// valuesIn reads figures from the rows of one system on one cluster. A peak is the best of any depth.
func valuesIn(rows []report.Row, wanted []figure) values {
	v := values{}
	for _, f := range wanted {
		for _, row := range rows {
			if row.PayloadBytes == f.load.Workload.PayloadBytes && row.Rate == f.load.Rate && (row.InFlight == 1) == (f.load.InFlight == 1) {
				v[f.name] = max(v[f.name], f.of(row))
			}
		}
	}
	return v
}

// figuresOrder is the argument of the figures command, as JSON. The names are of one group.
type figuresOrder struct {
	Names            []string
	Spin             bool
	InFlight         int
	Duration, BurnIn time.Duration
	Dir              string
	NodeLogs         bool
}

// figuresCommand is how the targets command measures a build: this one, or the release.
func figuresCommand() *cobra.Command {
	return &cobra.Command{Use: "figures ORDER", Hidden: true, Args: cobra.ExactArgs(1), RunE: func(cmd *cobra.Command, args []string) error {
		var order figuresOrder
		if err := json.Unmarshal([]byte(args[0]), &order); err != nil {
			return err
		}
		shared := sharedFlags{nodeLogs: order.NodeLogs}
		v, err := order.measure(cmd.Context(), scenario.Setting{
			Workload: harness.Echo(usualPayload), Dir: order.Dir, Progress: cmd.ErrOrStderr(), NodeLog: shared.nodeLog(cmd),
		})
		if err != nil {
			return err
		}
		return json.NewEncoder(cmd.OutOrStdout()).Encode(v)
	}}
}

func (o figuresOrder) measure(ctx context.Context, s scenario.Setting) (values, error) {
	wanted := slices.DeleteFunc(figures(o.InFlight), func(f figure) bool { return !slices.Contains(o.Names, f.name) })
	if len(wanted) == 0 {
		return nil, fmt.Errorf("there is no figure among %q", o.Names)
	}
	if wanted[0].flood != "" {
		return o.measureFloods(ctx, s, wanted)
	}
	options := harness.Options{Warmup: o.Duration / 5, Duration: o.Duration, BurnIn: o.BurnIn, Dir: s.Dir, Progress: s.Progress, NodeLog: s.NodeLog}
	if wanted[0].load.LinkDelay > 0 {
		// The window is the limit here, not the disk, and it needs many round trips to open.
		options.Warmup, options.BurnIn = o.Duration, 0
	}
	var cases []harness.Case
	for _, f := range wanted {
		f.load.Spin = o.Spin
		cases = append(cases, f.load)
	}
	result, err := harness.Run(ctx, options, cases...)
	if err != nil {
		return nil, err
	}
	return valuesIn(result.Rows, wanted), nil
}

func (o figuresOrder) measureFloods(ctx context.Context, s scenario.Setting, wanted []figure) (values, error) {
	// A lone client may get only a few replies a second, so it has twice the time.
	plan := scenario.FairnessPlan{Warmup: o.Duration / 2, Duration: 2 * o.Duration}
	for _, f := range wanted {
		floods, err := floodsNamed([]string{f.flood})
		if err != nil {
			return nil, err
		}
		plan.Floods = append(plan.Floods, floods...)
	}
	result, err := scenario.Fairness(ctx, s, plan)
	v := values{}
	for i, row := range result.Rows {
		v[wanted[i].name] = row.P50
	}
	return v, err
}
