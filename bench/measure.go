package main

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/lockstep-rsm/lockstep/bench/harness"
	"github.com/lockstep-rsm/lockstep/cluster/client"
)

// standardTime leaves room within a minute for linking, and for a round that is slower than the last.
const standardTime = 52 * time.Second

func measureCommand() *cobra.Command {
	var (
		shared     sharedFlags
		chosen     selection
		files      reportFiles
		options    = harness.Options{Floor: true}
		configFile string
	)
	cmd := &cobra.Command{
		Use:   "bench",
		Short: "Measure Lockstep",
		Long: `Measure Lockstep on this machine, with fsync on and default node settings.

With no flag that chooses cases, it runs the standard set in under a minute: the machine's floor,
latency against throughput, payload sizes, sessions, cluster sizes, TLS and the exchange. Otherwise it runs
every combination of the values given.`,
		Example: `  go run ./bench --html report.html
  go run ./bench --in-flight 1,16384 --rate 100000 --duration 5s --cpuprofile profiles
  go run ./bench --config client.yaml --workload exchange --rate 50000`,
		Args: cobra.NoArgs,
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	chosen.register(cmd)
	flags.DurationVar(&options.Duration, "duration", 0, "measured time of a trial (default 2s; 400ms in the standard set)")
	flags.DurationVar(&options.Warmup, "warmup", 0, "unmeasured time before it (default 500ms; 100ms in the standard set)")
	flags.DurationVar(&options.BurnIn, "burn-in", 0, "saturate each new cluster for this long first")
	flags.IntVar(&options.Repeats, "repeats", 3, "rounds, each with one trial of every case")
	flags.StringVar(&configFile, "config", "", "load the running cluster that this client `FILE` names")
	flags.StringVar(&options.ProfileDir, "cpuprofile", "", "write a CPU profile of each process in each trial to `DIR`")
	files.register(cmd)
	shared.register(cmd)
	cmd.MarkFlagsMutuallyExclusive("config", "nodes")
	cmd.MarkFlagsMutuallyExclusive("config", "layout")
	cmd.MarkFlagsMutuallyExclusive("config", "tls")

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		cases, err := chosen.cases()
		duration, warmup := 2*time.Second, 500*time.Millisecond
		if !slices.ContainsFunc(selectionFlags, flags.Changed) {
			cases = sweep()
			if configFile == "" {
				cases, duration, warmup = standardSet(), 400*time.Millisecond, 100*time.Millisecond
				if !slices.ContainsFunc([]string{"duration", "warmup", "burn-in", "repeats"}, flags.Changed) {
					options.TimeLimit = standardTime
				}
			}
		}
		if !flags.Changed("duration") {
			options.Duration = duration
		}
		if !flags.Changed("warmup") {
			options.Warmup = warmup
		}
		err = cmp.Or(err, positive("duration", options.Duration), positive("repeats", options.Repeats), files.check(shared.json))
		if err != nil {
			return err
		}
		if configFile != "" {
			config, err := client.LoadConfig(configFile)
			if err != nil {
				return err
			}
			// The floor of the client's machine says nothing about the cluster's.
			options.Cluster, options.Floor = &config, false
		}
		options.Dir, options.Progress, options.NodeLog = shared.dataDir(), cmd.ErrOrStderr(), shared.nodeLog(cmd)
		result, err := harness.Run(cmd.Context(), options, cases...)
		if result == nil || len(result.Rows) == 0 {
			return err
		}
		result.Notes = append(result.Notes, ownRatios(result.Rows)...)
		return errors.Join(err, files.write(cmd, result), writeJSON(shared.json, result))
	}
	return cmd
}
