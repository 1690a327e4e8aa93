package main

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/examples/exchange/dropcopy"
	"github.com/lockstep-rsm/lockstep/examples/exchange/trading"
	"github.com/lockstep-rsm/lockstep/examples/exchange/wire"
)

func dropCopyCommand() *cobra.Command {
	var configPath, dbPath, account string
	cmd := &cobra.Command{
		Use:   "dropcopy --config FILE --db FILE [--account NAME]",
		Short: "Store fills in SQLite exactly once, until SIGINT or SIGTERM",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			stream := wire.DropCopyStream
			if cmd.Flags().Changed("account") {
				if err := trading.CheckAccountName(account); err != nil {
					return fmt.Errorf("--account: %w", err)
				}
				stream = wire.FillsStream(account)
			}
			config, err := client.LoadConfig(configPath)
			if err != nil {
				return err
			}
			store, err := dropcopy.Open(dbPath, stream)
			if err != nil {
				return err
			}
			ctx, stop := untilSignal(cmd.Context())
			defer stop()
			newConsole(cmd).say("Storing the stream %q in %q, after event %d.", stream, dbPath, store.Cursor().Number)
			err = store.Follow(ctx, config)
			switch {
			case ctx.Err() != nil && errors.Is(err, ctx.Err()):
				err = nil
			case errors.Is(err, client.ErrTrimmed):
				err = fmt.Errorf("the database would miss fills that the cluster no longer has: %w", err)
			case errors.Is(err, client.ErrOtherIncarnation):
				err = fmt.Errorf("the database follows another cluster, or this one before a restore: %w", err)
			}
			return cmp.Or(err, store.Close())
		},
	}
	requireClientConfig(cmd, &configPath)
	requireFile(cmd, &dbPath, "db", "the SQLite `FILE` to make, or to go on with")
	cmd.Flags().StringVar(&account, "account", "", "store only the fills of account `NAME` (default: both legs of every trade)")
	return cmd
}
