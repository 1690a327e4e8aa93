package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/lockstep-rsm/lockstep/examples/exchange/feed"
	"github.com/lockstep-rsm/lockstep/examples/exchange/localcluster"
	"github.com/lockstep-rsm/lockstep/examples/exchange/trading"
)

const (
	maxKills = 1000
	// ordersBeforeKill is how many orders are sent between finding the leader and killing it: enough to have some
	// at every stage of the pipeline, and too few to leave time for another election.
	ordersBeforeKill = 100_000
)

func runCommand() *cobra.Command {
	var (
		paths files
		kills int
	)
	cmd := &cobra.Command{
		Use:   "run --orders FILE --reports FILE [--kill-leader N]",
		Short: "Send a file of orders through three temporary nodes, and compare the replicas",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if kills < 0 || kills > maxKills {
				return fmt.Errorf("--kill-leader is %d; give 0 to %d", kills, maxKills)
			}
			orders, err := paths.loadOrders()
			if err != nil {
				return err
			}
			ctx, stop := untilSignal(cmd.Context())
			defer stop()
			withSink := func(stream func(feed.Sink) error) error { return paths.writeReports(orders, stream) }
			return drill{out: newConsole(cmd), orders: orders, kills: kills, withSink: withSink}.run(ctx)
		},
	}
	paths.addFlags(cmd)
	cmd.Flags().IntVar(&kills, "kill-leader", 0, "kill -9 the leader `N` times mid-stream, restarting it each time")
	return cmd
}

// drill sends orders through a temporary cluster, killing its leader on the way.
type drill struct {
	out    *console
	orders []trading.Order
	kills  int
	// withSink calls stream with the sink for the reports, and finishes that sink afterwards.
	withSink func(stream func(feed.Sink) error) error
}

func (d drill) run(ctx context.Context) error {
	return localcluster.Run(ctx, func(ctx context.Context, nodes *localcluster.Cluster) error {
		leader, err := nodes.Leader(ctx)
		if err != nil {
			return err
		}
		d.out.say("Started %d node processes; node %d leads.", localcluster.Nodes, leader)
		session, err := dial(ctx, nodes.ClientConfig())
		if err != nil {
			return err
		}
		defer feed.Abandon(ctx, session)

		var summary feed.Summary
		err = d.withSink(func(sink feed.Sink) (err error) {
			defer d.out.hideProgress()
			summary, err = feed.Run(ctx, session, d.out.showProgress(sink, len(d.orders)), func(ctx context.Context, s *feed.Sender) error {
				return d.sendAndKill(ctx, s, nodes)
			})
			return err
		})
		if err != nil {
			return err
		}
		d.out.saySummary(summary)

		image, err := nodes.CompareImages(ctx)
		if err != nil {
			return err
		}
		d.out.say("All %d replicas have identical images at position %d (%.16s).", localcluster.Nodes, image.ImagePosition, image.ImageDigest)
		return nil
	})
}

// sendAndKill places the kills by row and not by time, so that each one happens however short the stream is.
func (d drill) sendAndKill(ctx context.Context, s *feed.Sender, nodes *localcluster.Cluster) error {
	sent := 0
	for kill := 1; kill <= d.kills; kill++ {
		killAt := killRow(kill, d.kills, len(d.orders))
		aimAt := max(sent, killAt-ordersBeforeKill)
		if err := s.Send(ctx, d.orders[sent:aimAt]); err != nil {
			return err
		}
		// Settling ends the last failover, so that this one hits a leader that is serving the session.
		if err := s.Settle(ctx); err != nil {
			return err
		}
		leader, err := nodes.Leader(ctx)
		if err != nil {
			return err
		}
		if err := s.Send(ctx, d.orders[aimAt:killAt]); err != nil {
			return err
		}
		inFlight := s.InFlight()
		if err := nodes.KillAndRestart(leader); err != nil {
			return err
		}
		d.out.say("SIGKILL to leader %d after order %d, with %d in flight. Restarted it.", leader, killAt, inFlight)
		sent = killAt
	}
	return s.Send(ctx, d.orders[sent:])
}

// killRow cuts the rows into kills+1 even parts. It rounds up, so that each kill has an order of its own
// in flight unless there are fewer rows than kills.
func killRow(kill, kills, rows int) int {
	return (kill*rows + kills) / (kills + 1)
}
