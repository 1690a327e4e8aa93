package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/lockstep-rsm/lockstep/bench/internal/scenario"
)

// scenarioCommand adds what the scenarios share: the workload's flags, and the output.
func scenarioCommand[R fmt.Stringer](use, short string, check func() error, run func(context.Context, scenario.Setting) (R, error)) *cobra.Command {
	var shared sharedFlags
	cmd := &cobra.Command{Use: use, Short: short, Args: cobra.NoArgs}
	name := cmd.Flags().String("workload", "echo", "echo, publish or exchange")
	payload := cmd.Flags().Int("payload", usualPayload, "bytes in an echo message")
	shared.register(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		workload, err := workloadNamed(*name, *payload)
		if err = cmp.Or(err, check(), checkPaths(shared.json)); err != nil {
			return err
		}
		result, err := run(cmd.Context(), scenario.Setting{
			Workload: workload, Dir: shared.dataDir(), Progress: cmd.ErrOrStderr(), NodeLog: shared.nodeLog(cmd),
		})
		if err != nil {
			return err
		}
		_, err = fmt.Fprint(cmd.OutOrStdout(), result)
		return errors.Join(err, writeJSON(shared.json, result))
	}
	return cmd
}

func failoverCommand() *cobra.Command {
	var kills, rate int
	var faults []string
	cmd := scenarioCommand("failover", "Measure the gap that a loaded client sees when the leader fails",
		func() error {
			return cmp.Or(positive("kills", kills), positive("rate", rate), scenario.CheckLeaderFaults(faults))
		},
		func(ctx context.Context, s scenario.Setting) (scenario.FailoverResult, error) {
			return scenario.Failover(ctx, s, faults, kills, rate)
		})
	cmd.Flags().IntVar(&kills, "kills", 20, "times that the leader has each fault")
	cmd.Flags().StringSliceVar(&faults, "faults", scenario.LeaderFaults(), "what befalls the leader")
	cmd.Flags().IntVar(&rate, "rate", usualRate, "messages a second")
	return cmd
}

func handoverCommand() *cobra.Command {
	var handovers, rate int
	cmd := scenarioCommand("handover", "Measure the gap that a loaded client sees when the leader hands over",
		func() error { return cmp.Or(positive("handovers", handovers), positive("rate", rate)) },
		func(ctx context.Context, s scenario.Setting) (scenario.HandoverResult, error) {
			return scenario.Handover(ctx, s, handovers, rate)
		})
	cmd.Flags().IntVar(&handovers, "handovers", 50, "times to have the leader hand over")
	cmd.Flags().IntVar(&rate, "rate", usualRate, "messages a second")
	return cmd
}

func snapshotCommand() *cobra.Command {
	var plan scenario.SnapshotPlan
	var stateMB int64
	cmd := scenarioCommand("snapshot", "Measure the longest gap between replies during an automatic snapshot",
		func() error {
			return cmp.Or(positive("state-mb", stateMB), positive("rate", plan.Rate), positive("before", plan.Before), positive("after", plan.After))
		},
		func(ctx context.Context, s scenario.Setting) (scenario.SnapshotResult, error) {
			plan.StateBytes = stateMB * 1e6
			return scenario.Snapshot(ctx, s, plan)
		})
	cmd.Flags().Int64Var(&stateMB, "state-mb", 1000, "megabytes of random state in each node")
	cmd.Flags().IntVar(&plan.Rate, "rate", 50_000, "messages a second")
	cmd.Flags().DurationVar(&plan.Before, "before", 3*time.Second, "roughly how long the log grows before the snapshot")
	cmd.Flags().DurationVar(&plan.After, "after", 5*time.Second, "how long to go on once every member has the image")
	return cmd
}

func replayCommand() *cobra.Command {
	var plan scenario.ReplayPlan
	var logMB int64
	cmd := scenarioCommand("replay", "Measure how fast a restarted node replays its log",
		func() error {
			return cmp.Or(positive("log-mb", logMB), positive("repeats", plan.Restarts), plan.Peak.Validate(1))
		},
		func(ctx context.Context, s scenario.Setting) (scenario.ReplayResult, error) {
			plan.LogBytes = logMB * 1e6
			return scenario.Replay(ctx, s, plan)
		})
	cmd.Flags().Int64Var(&logMB, "log-mb", 250, "megabytes of payload to replay; default settings leave about this much at most")
	cmd.Flags().IntVar(&plan.Restarts, "repeats", 3, "restarts")
	cmd.Flags().IntVar(&plan.Peak.InFlight, "in-flight", peakInFlight, "messages in flight at the live peak")
	cmd.Flags().DurationVar(&plan.Peak.Warmup, "warmup", steadyState, "unmeasured time before the live peak")
	cmd.Flags().DurationVar(&plan.Peak.Duration, "duration", 3*time.Second, "measured time of the live peak")
	return cmd
}

func soakCommand() *cobra.Command {
	var inFlight, samples int
	var duration time.Duration
	cmd := scenarioCommand("soak", "Follow each node's memory and disk use at peak load",
		func() error {
			if samples < 4 {
				return fmt.Errorf("--samples must be 4 at least, not %d", samples)
			}
			return cmp.Or(positive("in-flight", inFlight), positive("duration", duration))
		},
		func(ctx context.Context, s scenario.Setting) (scenario.SoakResult, error) {
			return scenario.Soak(ctx, s, inFlight, duration, samples)
		})
	cmd.Flags().IntVar(&inFlight, "in-flight", peakInFlight, "messages in flight")
	cmd.Flags().DurationVar(&duration, "duration", 10*time.Minute, "length of the run")
	cmd.Flags().IntVar(&samples, "samples", 120, "samples over the run")
	return cmd
}

func sessionsCommand() *cobra.Command {
	var sessions int
	var idle time.Duration
	cmd := scenarioCommand("sessions", "Measure a node's memory for each idle session",
		func() error { return cmp.Or(positive("sessions", sessions), positive("idle", idle)) },
		func(ctx context.Context, s scenario.Setting) (scenario.SessionsResult, error) {
			return scenario.Sessions(ctx, s, sessions, idle)
		})
	cmd.Flags().IntVar(&sessions, "sessions", manySessions, "sessions to open")
	cmd.Flags().DurationVar(&idle, "idle", 5*time.Second, "how long they are idle before memory is read")
	return cmd
}
