package main

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/examples/exchange/book"
	"github.com/lockstep-rsm/lockstep/examples/exchange/feed"
)

const dialTimeout = 30 * time.Second

func sendCommand() *cobra.Command {
	var (
		configPath string
		paths      files
		rate       int
	)
	cmd := &cobra.Command{
		Use:   "send --config FILE --orders FILE --reports FILE [--rate N]",
		Short: "Send a file of orders to a running cluster, and write the reports",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if cmd.Flags().Changed("rate") && rate < 1 {
				return fmt.Errorf("--rate is %d; give 1 or more, or leave it out for no limit", rate)
			}
			if err := paths.refuseToOverwrite("--config", configPath); err != nil {
				return err
			}
			config, err := client.LoadConfig(configPath)
			if err != nil {
				return err
			}
			orders, err := paths.loadOrders()
			if err != nil {
				return err
			}
			ctx, stop := untilSignal(cmd.Context())
			defer stop()
			return send(ctx, newConsole(cmd), config, orders, &paths, rate)
		},
	}
	requireFile(cmd, &configPath, "config", "the client's YAML `FILE`, as written by 'lockstep init'")
	paths.addFlags(cmd)
	cmd.Flags().IntVar(&rate, "rate", 0, "send at most `N` orders a second (default: no limit)")
	return cmd
}

// send takes a rate of 0 as no limit.
func send(ctx context.Context, out *console, config client.Config, orders []book.Order, paths *files, rate int) error {
	session, err := dial(ctx, config)
	if err != nil {
		return err
	}
	defer feed.Abandon(ctx, session)

	var summary feed.Summary
	err = paths.writeReports(func(sink feed.Sink) (err error) {
		defer out.hideProgress()
		summary, err = feed.Run(ctx, session, out.showProgress(sink, len(orders)), func(ctx context.Context, s *feed.Sender) error {
			if rate > 0 {
				return s.SendAtRate(ctx, orders, rate)
			}
			return s.Send(ctx, orders)
		})
		return err
	})
	if err != nil {
		return err
	}
	out.saySummary(summary)
	return nil
}

func dial(ctx context.Context, config client.Config) (*client.Session, error) {
	bounded, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	session, err := client.Dial(bounded, config)
	switch {
	case err == nil:
		return session, nil
	case ctx.Err() != nil:
		return nil, context.Cause(ctx)
	case bounded.Err() != nil:
		return nil, fmt.Errorf("no leader answered in %s; are most of the nodes running? %w", dialTimeout, err)
	}
	return nil, err
}
