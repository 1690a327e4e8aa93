// Bench measures Lockstep's throughput, latency, failover, snapshots, replay and memory, alone or beside
// other systems. docs/benchmarking.md describes it.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/lockstep-rsm/lockstep/bench/harness"
	"github.com/lockstep-rsm/lockstep/bench/internal/scenario"
)

func main() {
	harness.ServeNode(harness.Echo(0), publish(0), exchange())
	scenario.ServeFlood()
	serveTorture()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	// A second signal ends the process at once.
	context.AfterFunc(ctx, stop)
	if err := newCommand().ExecuteContext(ctx); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func newCommand() *cobra.Command {
	root := measureCommand()
	root.SilenceErrors, root.SilenceUsage, root.CompletionOptions.DisableDefaultCmd = true, true, true
	root.AddCommand(compareCommand(), targetsCommand(), figuresCommand(), archiveCommand())
	root.AddCommand(failoverCommand(), handoverCommand(), fairnessCommand(), snapshotCommand(), replayCommand(), soakCommand(), sessionsCommand(), watchersCommand(), nodeCommand(), tortureCommand())
	return root
}
