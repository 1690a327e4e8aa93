package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/examples/exchange/engine"
	"github.com/lockstep-rsm/lockstep/examples/exchange/localcluster"
)

func nodeCommand() *cobra.Command {
	var configPath string
	var newest uint32
	cmd := &cobra.Command{
		Use:   "node --config FILE",
		Short: "Run one node, until SIGINT or SIGTERM",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			localcluster.ExitWithParent()
			ctx, stop := untilSignal(cmd.Context())
			defer stop()
			return runNode(ctx, configPath, newest)
		},
	}
	cmd.Flags().StringVar(&configPath, "config", "", "the node's YAML `FILE`, as written by 'lockstep init'; LOCKSTEP_NODE_* variables come on top")
	cmd.Flags().Uint32Var(&newest, "newest-version", engine.NewestVersion, "behave as the build in which application version `N` was the newest")
	return cmd
}

func runNode(ctx context.Context, configPath string, newest uint32) error {
	if newest < 1 || newest > engine.NewestVersion {
		return fmt.Errorf("--newest-version is %d, and must be from 1 to %d", newest, engine.NewestVersion)
	}
	config, err := cluster.LoadConfig(configPath)
	if err != nil {
		return err
	}
	if err := engine.CheckLimits(config.Limits); err != nil {
		return fmt.Errorf("%s: limits.%w", configPath, err)
	}
	node, err := cluster.Start(ctx, config, engine.UpTo(newest))
	if errors.Is(err, context.Canceled) {
		return nil // a signal during the start, which may be a long wait for an invitation
	} else if err != nil {
		return err
	}
	select {
	case <-ctx.Done():
	case <-node.Done():
	}
	closeErr := node.Shutdown(context.WithoutCancel(ctx))
	return cmp.Or(node.Err(), closeErr)
}
