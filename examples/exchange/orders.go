package main

import (
	"cmp"
	"encoding/csv"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/examples/exchange/engine"
	"github.com/lockstep-rsm/lockstep/examples/exchange/orderfile"
	"github.com/lockstep-rsm/lockstep/examples/exchange/trading"
	"github.com/lockstep-rsm/lockstep/examples/exchange/wire"
	"github.com/lockstep-rsm/lockstep/service"
)

func ordersCommand() *cobra.Command {
	var options cluster.ReplayOptions
	var to time.Time
	lister := &orderLister{from: time.Unix(0, 1)}
	cmd := &cobra.Command{
		Use:   "orders --archive A [--account NAME] [--from TIME] [--to TIME]",
		Short: "List the orders that the exchange was given between two times, as CSV",
		Long: "Replays an archive or a backup, and writes each order, cancel and transfer once, as the engine was given it.\n" +
			"Those that it rejected are there too.",
		Example: "  exchange orders --archive /mnt/archive --account alice --from 2026-02-01 --to 2026-03-01 > alice.csv",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if cmd.Flags().Changed("account") {
				if err := trading.CheckAccountName(lister.account); err != nil {
					return fmt.Errorf("--account: %w", err)
				}
			}
			options.Since = lister.from
			if !to.IsZero() {
				options.Until = to.Add(-1)
			}
			lister.out = csv.NewWriter(cmd.OutOrStdout())
			_ = lister.out.Write(append([]string{"time", "position", "session", "principal"}, orderfile.Header()...)) // Error has any failure
			result, err := cluster.Replay(cmd.Context(), options, func() service.ClusteredService {
				lister.ClusteredService = engine.New()
				return lister
			})
			lister.out.Flush()
			for _, warning := range result.Warnings {
				cmd.PrintErrln("warning:", warning)
			}
			if err == nil && result.To == result.Committed && (result.Time.Before(options.Until) || result.Time.Before(options.Since)) {
				cmd.PrintErrln("warning: the record ends at", result.Time.Format(time.RFC3339Nano))
			}
			return errors.Join(err, lister.out.Error())
		},
	}
	requireFile(cmd, &options.Dir, "archive", "the archive's `LOCATION`, a directory or an s3:// URL, or a backup")
	cmd.Flags().StringVar(&options.Cluster, "cluster", "", "refuse the archive unless it is that of the cluster with this `NAME`")
	cmd.Flags().StringVar(&lister.account, "account", "", "list only the orders of account `NAME` (default: all)")
	timeFlag(cmd, &lister.from, "from", "the first cluster `TIME` (default: the cluster's start)")
	timeFlag(cmd, &to, "to", "the `TIME` to stop before (default: the archive's end)")
	return cmd
}

// orderLister looks over the engine's shoulder in a replay. The log itself may hold a message twice, or one that was never applied.
type orderLister struct {
	service.ClusteredService
	account string
	from    time.Time
	out     *csv.Writer
	cluster service.Cluster
}

func (l *orderLister) OnStart(c service.Cluster, image *service.Snapshot) error {
	l.cluster = c
	return l.ClusteredService.OnStart(c, image)
}

func (l *orderLister) OnSessionMessage(s *service.ClientSession, msg []byte) {
	order, ok := wire.DecodeOrder(msg)
	order.Account = cmp.Or(order.Account, s.Principal())
	if now := l.cluster.Time(); ok && !now.Before(l.from) && (l.account == "" || order.Account == l.account) {
		cells := []string{now.UTC().Format(time.RFC3339Nano), fmt.Sprint(l.cluster.Position().Entry), fmt.Sprint(s.ID()), orderfile.Plain(s.Principal())}
		//lockstep:ignore this service is only ever replayed, and writing is its purpose
		_ = l.out.Write(append(cells, orderfile.Cells(order)...))
	}
	l.ClusteredService.OnSessionMessage(s, msg)
}
