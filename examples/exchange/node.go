package main

import (
	"cmp"
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/examples/exchange/engine"
	"github.com/lockstep-rsm/lockstep/examples/exchange/localcluster"
	"github.com/lockstep-rsm/lockstep/examples/exchange/wire"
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
	if err := checkLimits(config.Limits); err != nil {
		return fmt.Errorf("%s: %w", configPath, err)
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

// checkLimits refuses limits under which the engine could not publish a trade. Zero is the default.
func checkLimits(l cluster.Limits) error {
	switch {
	case l.MaxMessageBytes != 0 && l.MaxMessageBytes < wire.MaxBytes:
		return fmt.Errorf("limits.max_message_bytes is %d, and the exchange needs %d", l.MaxMessageBytes, wire.MaxBytes)
	case l.OutboxTotalBytes != 0 && l.OutboxTotalBytes < engine.EntryBytes:
		return fmt.Errorf("limits.outbox_total_bytes is %d, and the exchange needs %d", l.OutboxTotalBytes, engine.EntryBytes)
	case l.MaxStreams != 0 && l.MaxStreams < engine.FirstStreams:
		return fmt.Errorf("limits.max_streams is %d, and the exchange needs %d", l.MaxStreams, engine.FirstStreams)
	}
	return nil
}
