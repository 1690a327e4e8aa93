package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/lockstep-rsm/lockstep/cluster"
)

func nodeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "node --config FILE",
		Short: "Run one node of a workload's service, for a cluster that you set up",
		Args:  cobra.NoArgs,
	}
	file := cmd.Flags().String("config", "", "the node's config `FILE`")
	name := cmd.Flags().String("workload", "echo", "echo, publish or exchange")
	_ = cmd.MarkFlagRequired("config") // the flag exists
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		workload, err := workloadNamed(*name, 0)
		if err != nil {
			return err
		}
		config, err := cluster.LoadConfig(*file)
		if err != nil {
			return err
		}
		node, err := cluster.Start(cmd.Context(), config, workload.Service)
		if err != nil {
			return err
		}
		select {
		case <-cmd.Context().Done():
		case <-node.Done():
		}
		return node.Shutdown(context.WithoutCancel(cmd.Context()))
	}
	return cmd
}
