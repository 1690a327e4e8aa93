package main

import (
	"cmp"
	"context"

	"github.com/spf13/cobra"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/examples/exchange/engine"
	"github.com/lockstep-rsm/lockstep/examples/exchange/localcluster"
)

func nodeCommand() *cobra.Command {
	var configPath string
	cmd := &cobra.Command{
		Use:   "node --config FILE",
		Short: "Run one node, until SIGINT or SIGTERM",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			localcluster.ExitWithParent()
			ctx, stop := untilSignal(cmd.Context())
			defer stop()
			return runNode(ctx, configPath)
		},
	}
	requireFile(cmd, &configPath, "config", "the node's YAML `FILE`, as written by 'lockstep init'")
	return cmd
}

func runNode(ctx context.Context, configPath string) error {
	config, err := cluster.LoadConfig(configPath)
	if err != nil {
		return err
	}
	// A signal during the start takes effect after it, so that it too gives a clean stop.
	node, err := cluster.Start(context.WithoutCancel(ctx), config, engine.New)
	if err != nil {
		return err
	}
	select {
	case <-ctx.Done():
	case <-node.Done():
	}
	closeErr := node.Close()
	return cmp.Or(node.Err(), closeErr)
}
