package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/lockstep-rsm/lockstep/bench/harness/machine"
	"github.com/lockstep-rsm/lockstep/bench/internal/torture"
	"github.com/lockstep-rsm/lockstep/bench/internal/torture/check"
	"github.com/lockstep-rsm/lockstep/bench/internal/torture/faults"
	"github.com/lockstep-rsm/lockstep/bench/internal/torture/power"
	"github.com/lockstep-rsm/lockstep/bench/internal/torture/removal"
	"github.com/lockstep-rsm/lockstep/bench/internal/torture/simulator"
	"github.com/lockstep-rsm/lockstep/internal/safeguard"
)

// serveTorture never returns in a process that the torture has started.
func serveTorture() {
	faults.Serve()
	simulator.Serve()
}

func tortureCommand() *cobra.Command {
	var sweep torture.Sweep
	var options faults.Options
	var cuts int
	var removals, simulate bool
	var without string
	cmd := &cobra.Command{Use: "torture", Short: "Run clusters under faults, and check every guarantee", Args: cobra.NoArgs}
	flags := cmd.Flags()
	flags.Uint64Var(&sweep.First, "seed", 1, "the first seed")
	flags.IntVar(&sweep.Count, "seeds", 1, "how many consecutive seeds to run")
	flags.IntVar(&sweep.Parallel, "parallel", 6, "how many seeds to run at once (with --simulate, the default is one for each core)")
	flags.BoolVar(&sweep.StopAtFirst, "stop-at-first", false, "begin no seed after one has failed")
	flags.DurationVar(&options.Duration, "duration", 30*time.Second, fmt.Sprintf("how long each seed's faults go on (with --simulate, the default is %v)", simulator.Duration))
	flags.StringSliceVar(&options.Faults, "faults", nil, "use only these of: "+strings.Join(faults.Names(), ", "))
	flags.DurationVar(&options.Patience, "patience", check.Patience, "how long service may take to resume")
	flags.BoolVar(&simulate, "simulate", false, "run each seed in one process, on a simulated network, disk and clock")
	flags.StringVar(&without, "without", "", "with --simulate or --power-cuts, remove this `SAFEGUARD`; it needs a build with -tags "+safeguard.BuildTag)
	flags.IntVar(&cuts, "power-cuts", 0, "instead, recover from at least this many power cuts, in this process")
	flags.BoolVar(&removals, "removals", false, "instead, simulate with each of six safeguards removed, and fail unless a check catches it")
	flags.StringVar(&options.Dir, "dir", "", "put data under `DIR`, and keep it there after a violation (default: a temporary directory on a disk)")
	for _, faultsOnly := range []string{"duration", "faults", "patience", "simulate"} {
		cmd.MarkFlagsMutuallyExclusive("power-cuts", "removals", faultsOnly)
	}
	cmd.MarkFlagsMutuallyExclusive("power-cuts", "seeds")
	cmd.MarkFlagsMutuallyExclusive("removals", "without")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := cmp.Or(positive("seeds", sweep.Count), positive("parallel", sweep.Parallel),
			positive("duration", options.Duration), positive("patience", options.Patience)); err != nil {
			return err
		}
		options.Dir = cmp.Or(options.Dir, machine.DataDir())
		sweep.Output = cmd.OutOrStdout()
		if without != "" && !simulate && !flags.Changed("power-cuts") {
			return errors.New("--without needs --simulate or --power-cuts")
		}
		if (simulate || removals) && !flags.Changed("parallel") {
			sweep.Parallel = runtime.GOMAXPROCS(0)
		}
		if simulate {
			if !flags.Changed("duration") {
				options.Duration = simulator.Duration
			}
			return simulateSeeds(cmd.Context(), sweep, simulator.Job{Options: options, Without: safeguard.Safeguard(without)})
		}
		if removals {
			return removal.Run(cmd.Context(), removal.Options{Seed: sweep.First, Seeds: sweep.Count, Parallel: sweep.Parallel, Dir: options.Dir, Output: sweep.Output})
		}
		if flags.Changed("power-cuts") {
			if err := safeguard.Remove(safeguard.Safeguard(without)); err != nil {
				return err
			}
			return cutPower(cmd.Context(), sweep, cuts, options.Dir)
		}
		// This process is every run's network. With few threads, a busy machine would give it too small a share.
		defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(max(runtime.GOMAXPROCS(0), 2*min(sweep.Parallel, sweep.Count))))
		return sweep.Run(cmd.Context(), func(ctx context.Context, seed uint64) (check.Verdict, error) {
			o := options
			o.Seed = seed
			return faults.Run(ctx, o)
		})
	}
	return cmd
}

func simulateSeeds(ctx context.Context, sweep torture.Sweep, job simulator.Job) error {
	var workers simulator.Pool
	defer workers.Close()
	return sweep.Run(ctx, func(ctx context.Context, seed uint64) (check.Verdict, error) {
		seeded := job
		seeded.Options.Seed = seed
		return workers.Run(ctx, seeded)
	})
}

func cutPower(ctx context.Context, sweep torture.Sweep, cuts int, dir string) error {
	if err := positive("power-cuts", cuts); err != nil {
		return err
	}
	// Every start of a node allocates megabytes, and little of it lives long.
	defer debug.SetGCPercent(debug.SetGCPercent(300))
	var coverage power.Coverage
	sweep.Count = (cuts-1)/power.CutsPerSeed + 1
	err := sweep.Run(ctx, func(ctx context.Context, seed uint64) (check.Verdict, error) {
		left := cuts - int(seed-sweep.First)*power.CutsPerSeed
		return power.Run(ctx, power.Options{Seed: seed, Cuts: min(left, power.CutsPerSeed), Dir: dir, Coverage: &coverage})
	})
	table, missed := coverage.Report()
	_, printErr := fmt.Fprint(sweep.Output, table)
	return errors.Join(cmp.Or(err, missed), printErr)
}
