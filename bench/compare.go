package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/lockstep-rsm/lockstep/bench/harness"
	"github.com/lockstep-rsm/lockstep/bench/harness/report"
	"github.com/lockstep-rsm/lockstep/bench/peers"
)

// quickBudget leaves room within five minutes for compiling, and for a round that is slower than the last.
const quickBudget = 4*time.Minute + 25*time.Second

func compareCommand() *cobra.Command {
	var (
		shared  sharedFlags
		files   reportFiles
		c       comparison
		systems []string
	)
	cmd := &cobra.Command{
		Use:   "compare",
		Short: "Measure Lockstep beside Aeron Cluster, dragonboat and hashicorp/raft",
		Long: `Measure Lockstep beside Aeron Cluster, dragonboat and hashicorp/raft: three nodes and a client, echo.

lockstep-spin polls, lockstep-unconfirmed has ignore_divergence, and floor is a bare loop of write, sync
and ack. Each round starts every system anew, one at a time, in the reverse order of the round before. A peer
that cannot be built here is named and left out. Aeron needs Java and Maven.`,
		Args: cobra.NoArgs,
	}
	flags := cmd.Flags()
	flags.BoolVar(&c.quick, "quick", false, "only 64 bytes at one in flight, at peak and at 100,000/s, within five minutes")
	flags.StringSliceVar(&systems, "systems", knownSystems, "the systems to measure")
	flags.IntVar(&c.rounds, "repeats", 3, "rounds; --quick drops those that do not fit")
	flags.DurationVar(&c.options.Duration, "duration", 2*time.Second, "measured time of a trial; with --quick the default is 1s")
	flags.DurationVar(&c.options.Warmup, "warmup", 300*time.Millisecond, "unmeasured time before it")
	flags.DurationVar(&c.options.BurnIn, "burn-in", steadyState, "saturate each new Lockstep cluster for this long first; peers warm up by themselves")
	files.register(cmd)
	shared.register(cmd)

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		err := cmp.Or(checkSystems(systems), positive("repeats", c.rounds), positive("duration", c.options.Duration), files.check(shared.json))
		if err != nil {
			return err
		}
		if c.quick {
			c.deadline = time.Now().Add(quickBudget)
			if !flags.Changed("duration") {
				c.options.Duration = time.Second
			}
		}
		c.options.Dir, c.options.Progress, c.options.NodeLog = shared.dataDir(), cmd.ErrOrStderr(), shared.nodeLog(cmd)
		c.report = report.New(c.options.Dir)
		for _, variant := range []harness.Case{
			{Layout: harness.Processes}, {Layout: harness.Single}, {Layout: harness.Processes, Spin: true}, {Layout: harness.Processes, Unconfirmed: true},
		} {
			if slices.Contains(systems, variant.System()) {
				c.contenders = append(c.contenders, c.lockstep(variant))
			}
		}
		ready, skipped := peers.Prepare(cmd.Context(), c.options.Progress, systems...)
		for _, err := range skipped {
			c.note("Left out: %v", err)
		}
		var settings []string
		for _, p := range ready {
			c.contenders = append(c.contenders, c.peer(p))
			settings = append(settings, fmt.Sprintf("Settings of %s, %s: %s", p.System, p.Layout, p.Settings))
		}
		err = c.run(cmd.Context())
		if len(c.report.Rows) == 0 {
			return cmp.Or(err, errors.New("none of the systems can run here"))
		}
		c.report.Notes = slices.Concat(c.report.Notes, peerRatios(c.report.Rows), settings)
		return errors.Join(err, files.write(cmd, c.report), writeJSON(shared.json, c.report.Rows))
	}
	return cmd
}

var knownSystems = []string{report.Lockstep, "lockstep-spin", "lockstep-unconfirmed", "aeron", "aeron-nosync", "dragonboat", "hashicorp", report.FloorSystem}

func checkSystems(systems []string) error {
	if len(systems) == 0 {
		return errors.New("--systems names none")
	}
	for _, system := range systems {
		if !slices.Contains(knownSystems, system) {
			return fmt.Errorf("--systems takes any of %v, not %q", knownSystems, system)
		}
	}
	return nil
}
