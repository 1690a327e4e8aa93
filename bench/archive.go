package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/lockstep-rsm/lockstep/bench/harness"
)

// archiveCost is the peaks of one round, in messages a second, and the share that the archive has taken.
type archiveCost struct {
	Without float64 `json:"without"`
	With    float64 `json:"with"`
	Cost    float64 `json:"cost"`
}

func archiveCommand() *cobra.Command {
	var shared sharedFlags
	var options harness.Options
	cmd := &cobra.Command{
		Use:   "archive",
		Short: "Measure what an archive takes from the peak",
		Long: "Each round measures the peak of a new cluster without an archive, and of one with a directory on the same disk, in the\n" +
			"reverse order of the round before. A trial after which the archive is more than 2 s behind is an error.",
		Args: cobra.NoArgs,
	}
	flags := cmd.Flags()
	name := flags.String("workload", "exchange", "echo, publish or exchange")
	rounds := flags.Int("repeats", 5, "rounds")
	flags.DurationVar(&options.Duration, "duration", 5*time.Second, "measured time of a trial")
	flags.DurationVar(&options.BurnIn, "burn-in", steadyState, "saturate each new cluster for this long first")
	flags.StringVar(&options.ProfileDir, "cpuprofile", "", "write a CPU profile of each process in the last round to `DIR`")
	shared.register(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		workload, err := workloadNamed(*name, usualPayload)
		if err := cmp.Or(err, positive("repeats", *rounds), positive("duration", options.Duration)); err != nil {
			return err
		}
		options.Dir, options.Progress, options.NodeLog = shared.dataDir(), cmd.ErrOrStderr(), shared.nodeLog(cmd)
		cases := []harness.Case{{Workload: workload, InFlight: peakInFlight}, {Workload: workload, InFlight: peakInFlight, Archive: true}}
		var costs []archiveCost
		for range *rounds {
			result, err := harness.Run(cmd.Context(), options, cases...)
			if err != nil {
				return err
			}
			peaks := map[bool]float64{}
			for _, row := range result.Rows {
				peaks[row.System != (harness.Case{}).System()] = row.MessagesPerSecond
			}
			costs = append(costs, archiveCost{Without: peaks[false], With: peaks[true], Cost: 1 - peaks[true]/peaks[false]})
			slices.Reverse(cases)
		}
		sorted := slices.SortedFunc(slices.Values(costs), func(a, b archiveCost) int { return cmp.Compare(a.Cost, b.Cost) })
		median := sorted[len(sorted)/2]
		_, err = fmt.Fprintf(cmd.OutOrStdout(), "The archive costs %.1f%% of the peak in the median round: %.0f against %.0f messages/s. The rounds range from %.1f%% to %.1f%%.\n",
			100*median.Cost, median.With, median.Without, 100*sorted[0].Cost, 100*sorted[len(sorted)-1].Cost)
		return errors.Join(err, writeJSON(shared.json, costs))
	}
	return cmd
}
