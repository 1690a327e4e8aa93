package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/examples/exchange/feed"
	"github.com/lockstep-rsm/lockstep/examples/exchange/journal"
	"github.com/lockstep-rsm/lockstep/examples/exchange/trading"
)

const dialTimeout = 30 * time.Second

// sending is one use of the send command.
type sending struct {
	out      *console
	config   client.Config
	paths    files
	orders   []trading.Order
	rate     int // 0 is no limit
	restored bool
}

func sendCommand() *cobra.Command {
	var (
		s                  sending
		configPath, name   string
		cancelOnDisconnect bool
	)
	cmd := &cobra.Command{
		Use:   "send --config FILE --orders FILE --reports FILE [--session NAME [--restored]] [--rate N] [--cancel-on-disconnect]",
		Short: "Send a file of orders to a running cluster, and write the reports",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if cmd.Flags().Changed("rate") && s.rate < 1 {
				return fmt.Errorf("--rate is %d; give 1 or more, or leave it out for no limit", s.rate)
			}
			if cmd.Flags().Changed("session") && name == "" {
				return errors.New("--session is empty; give a name, or leave it out")
			}
			if s.restored && name == "" {
				return errors.New("--restored needs --session")
			}
			if err := s.paths.refuseToOverwrite("--config", configPath); err != nil {
				return err
			}
			if s.config, err = client.LoadConfig(configPath); err != nil {
				return err
			}
			if s.orders, err = s.paths.loadOrders(); err != nil {
				return err
			}
			for i := range s.orders {
				s.orders[i].CancelOnDisconnect = cancelOnDisconnect
			}
			ctx, stop := untilSignal(cmd.Context())
			defer stop()
			s.out = newConsole(cmd)
			if name != "" {
				return s.resumably(ctx, name)
			}
			return s.once(ctx)
		},
	}
	requireClientConfig(cmd, &configPath)
	s.paths.addFlags(cmd)
	cmd.Flags().StringVar(&name, "session", "", "use the session `NAME`, so that the same command goes on from wherever this one ends")
	cmd.Flags().BoolVar(&s.restored, "restored", false, "if the cluster has been restored, take the reports back to what it has, and send the orders after that again")
	cmd.Flags().IntVar(&s.rate, "rate", 0, "send at most `N` orders a second (default: no limit)")
	cmd.Flags().BoolVar(&cancelOnDisconnect, "cancel-on-disconnect", false, "have the orders cancelled when this command ends, or is cut off for a second")
	return cmd
}

func (s *sending) script(ctx context.Context, sender *feed.Sender) error {
	if s.rate > 0 {
		return sender.SendAtRate(ctx, sender.Unsent(s.orders), s.rate)
	}
	return sender.Send(ctx, sender.Unsent(s.orders))
}

func (s *sending) once(ctx context.Context) error {
	session, err := dial(ctx, s.config)
	if err != nil {
		return err
	}
	defer feed.Abandon(ctx, session)

	var summary feed.Summary
	err = s.paths.writeReports(s.orders, func(sink feed.Sink) (err error) {
		defer s.out.hideProgress()
		summary, err = feed.Run(ctx, session, s.out.showProgress(sink, len(s.orders)), s.script)
		return err
	})
	if err != nil {
		return err
	}
	s.out.saySummary(summary)
	return nil
}

func (s *sending) resumably(ctx context.Context, name string) error {
	reports, err := journal.Open(s.paths.reports, name, s.orders)
	if err != nil {
		return err
	}
	defer reports.Close()

	session, err := s.join(ctx, reports)
	if errors.Is(err, journal.ErrComplete) {
		s.out.say("Nothing was sent: session %q has completed these reports. To send the orders again, remove %q.", name, reports.CheckpointPath())
		return nil
	} else if err != nil {
		return err
	}
	if applied := session.Applied(); applied > 0 {
		s.out.say("Resuming: %d orders were applied, and %d of them reported.", applied, reports.Progress().Orders)
	}
	summary, err := feed.Resume(ctx, session, s.out.showProgress(reports, len(s.orders)), reports.Progress(), s.script)
	s.out.hideProgress()
	if errors.Is(err, client.ErrOtherIncarnation) {
		return fmt.Errorf("%w; %s", err, afterRestore)
	} else if err != nil {
		return fmt.Errorf("%w (%d rows are reported; run the same command to go on)", err, summary.Orders)
	}
	if err := reports.Complete(); err != nil {
		return err
	}
	s.out.saySummary(summary)
	return nil
}

const afterRestore = "some of the reports may be void. With --restored, this command goes back to what the cluster has, and sends the orders after that again"

func (s *sending) join(ctx context.Context, reports *journal.Journal) (*client.Session, error) {
	if !s.restored {
		session, err := reports.Join(ctx, s.config, dial)
		if errors.Is(err, client.ErrOtherIncarnation) {
			err = fmt.Errorf("%w; %s", err, afterRestore)
		}
		return session, err
	}
	session, void, err := reports.Rejoin(ctx, s.config, dial)
	if void != "" {
		s.out.say("The cluster has been restored. The reports go back to row %d, and those that followed are moved to %q.", reports.Progress().Orders, void)
	}
	return session, err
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
