package main

import (
	"cmp"
	"context"

	"github.com/spf13/cobra"

	"github.com/lockstep-rsm/lockstep/bench/internal/scenario"
)

func watchersCommand() *cobra.Command {
	var plan scenario.WatchersPlan
	cmd := scenarioCommand("watchers", "Measure the time from a change of configuration to the last watcher's ack",
		func() error {
			return cmp.Or(positive("watchers", plan.Watchers), positive("sets", plan.Sets), positive("kills", plan.Kills))
		},
		func(ctx context.Context, s scenario.Setting) (scenario.WatchersResult, error) {
			return scenario.Watchers(ctx, s, plan)
		})
	cmd.Flags().IntVar(&plan.Watchers, "watchers", 1000, "watchers, each with a connection")
	cmd.Flags().IntVar(&plan.Sets, "sets", 10, "sets in quiet")
	cmd.Flags().IntVar(&plan.Kills, "kills", 10, "times to send the leader SIGKILL just before a set, and again just after one")
	cmd.Flags().BoolVar(&plan.TLS, "tls", false, "use TLS, with client certificates")
	return cmd
}
