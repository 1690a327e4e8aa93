package main

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/ids"
)

func acceptLossCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "accept-loss",
		Short: "Go on without a member that may alone have the last messages",
		Long: "A member that may have lost its last writes helps to elect no leader while another is absent, and \"lockstep status\"\n" +
			"says whom it waits for. Starting that member loses nothing. Use this only if it is gone for good.\n" +
			"The cluster then begins a new history, and its clients are told so, as after a restore.",
		Example: "  lockstep accept-loss --config demo/client.yaml",
	}
	confirm := confirmation(command)
	return clientCommand(command, func(config client.Config) (any, string, error) {
		loss, err := client.AcceptLoss(command.Context(), config, func(loss client.Loss) error {
			return confirm(fmt.Sprintf("The last messages that were acknowledged may be lost on %s, and be only on %s. Go on without them?",
				ids.Members(loss.InDoubt), ids.Members(loss.Absent)))
		})
		return loss, fmt.Sprintf("The cluster goes on without %s, and begins a new history.\n", ids.Members(loss.Absent)), err
	})
}

func acceptClockCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "accept-clock",
		Short: "Have cluster time jump ahead to a majority's clocks now",
		Long: "When a majority of the voters' clocks steps ahead, cluster time follows only after five minutes, in case they are wrong.\n" +
			"This takes the step at once. Timers that come due fire, and cluster time never goes back.",
		Example: "  lockstep accept-clock --config demo/client.yaml",
	}
	confirm := confirmation(command)
	return clientCommand(command, func(config client.Config) (any, string, error) {
		if err := confirm("Move cluster time ahead to the members' clocks, for good?"); err != nil {
			return nil, "", err
		}
		now, err := client.AcceptClock(command.Context(), config)
		return map[string]time.Time{"time": now}, fmt.Sprintf("Cluster time is %s.\n", now.Format(time.RFC3339)), err
	})
}
