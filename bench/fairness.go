package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/lockstep-rsm/lockstep/bench/internal/scenario"
)

func fairnessCommand() *cobra.Command {
	var plan scenario.FairnessPlan
	var names []string
	cmd := scenarioCommand("fairness", "Measure a lone client's latency beside clients that flood the cluster",
		func() (err error) {
			plan.Floods, err = floodsNamed(names)
			return cmp.Or(err, positive("duration", plan.Duration), notNegative("link-delay", plan.LinkDelay))
		},
		func(ctx context.Context, s scenario.Setting) (scenario.FairnessResult, error) {
			return scenario.Fairness(ctx, s, plan)
		})
	cmd.Flags().StringSliceVar(&names, "floods", []string{"none", "small", "large"}, "none, small (one client of 64 bytes), large (sixteen of 1 MiB)")
	cmd.Flags().DurationVar(&plan.Duration, "duration", 3*time.Second, "measured time beside each flood")
	cmd.Flags().DurationVar(&plan.Warmup, "warmup", time.Second, "unmeasured time before it")
	cmd.Flags().DurationVar(&plan.LinkDelay, "link-delay", 0, linkDelayUsage)
	return cmd
}

func floodsNamed(names []string) (floods []scenario.Flood, err error) {
	known := scenario.Floods()
	for _, name := range names {
		i := slices.IndexFunc(known, func(f scenario.Flood) bool { return f.Name == name })
		if i < 0 {
			return nil, fmt.Errorf("--floods takes none, small and large, not %q", name)
		}
		floods = append(floods, known[i])
	}
	return floods, nil
}
