package main

import (
	"context"
	"errors"
	"fmt"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/examples/exchange/trading"
	"github.com/lockstep-rsm/lockstep/examples/exchange/wire"
)

func balancesCommand() *cobra.Command {
	var configPath, account string
	cmd := &cobra.Command{
		Use:   "balances --config FILE [--account NAME]",
		Short: "Show an account's cash and stock, and how much of them its orders hold",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := trading.CheckAccountName(account); err != nil && cmd.Flags().Changed("account") {
				return fmt.Errorf("--account: %w", err)
			}
			config, err := client.LoadConfig(configPath)
			if err != nil {
				return err
			}
			balances, err := queryBalances(cmd.Context(), config, account)
			if err != nil {
				return err
			}
			table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', tabwriter.AlignRight)
			fmt.Fprintln(table, "asset\ttotal\theld\tfree\t")
			for _, b := range balances {
				fmt.Fprintf(table, "%s\t%d\t%d\t%d\t\n", b.Asset, b.Total, b.Held, b.Total-b.Held)
			}
			return table.Flush()
		},
	}
	requireClientConfig(cmd, &configPath)
	cmd.Flags().StringVar(&account, "account", "", "show account `NAME` (default: your own)")
	return cmd
}

func queryBalances(ctx context.Context, config client.Config, account string) ([]trading.Balance, error) {
	reader, err := client.NewReader(config)
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	answer, err := reader.Query(ctx, wire.BalancesRequest{Account: account}.Encode())
	if err != nil {
		return nil, err
	}
	balances, ok := wire.DecodeBalances(answer.Payload)
	if !ok {
		return nil, errors.New("the answer is not a list of balances; is this cluster running the exchange?")
	}
	return balances, nil
}
