package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/lockstep-rsm/lockstep/cluster/client"
)

func leaderCommand() *cobra.Command {
	command := &cobra.Command{Use: "leader", Short: "Move the lead to another member"}
	command.AddCommand(transferCommand())
	return command
}

func transferCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "transfer",
		Short: "Have the leader hand over, with no election timeout for clients to wait out",
		Long: "The successor must be a voter whose service has caught up, and that is neither taking a snapshot\n" +
			"nor low on disk space. Sessions go on after a short pause. If no member is fit within some\n" +
			"seconds, the request is declined and the leader goes on serving.",
		Example: "  lockstep leader transfer --config demo/client.yaml\n" +
			"  lockstep leader transfer --config demo/client.yaml --to 2",
	}
	to := command.Flags().Uint64("to", 0, "the `ID` of the next leader (default: any that is fit)")
	cobra.CheckErr(command.RegisterFlagCompletionFunc("to", completeFollowers))
	return clientCommand(command, func(config client.Config) (any, string, error) {
		if command.Flags().Changed("to") && *to == 0 {
			return nil, "", errors.New("--to is 0, and members' ids start at 1")
		}
		handover, err := client.TransferLeader(command.Context(), config, client.MemberID(*to))
		if handover.From == handover.To {
			return handover, fmt.Sprintf("Member %d leads already, in term %d.\n", handover.To, handover.Term), err
		}
		return handover, fmt.Sprintf("Member %d has handed over to member %d, which leads in term %d.\n", handover.From, handover.To, handover.Term), err
	})
}

// completeFollowers offers nothing if the cluster cannot be asked.
func completeFollowers(command *cobra.Command, _ []string, _ string) (followers []string, _ cobra.ShellCompDirective) {
	config, err := client.LoadConfig(command.Flag("config").Value.String())
	if err != nil {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	status, _ := client.Status(command.Context(), config)
	for _, m := range status.Members {
		if m.Role == client.Follower {
			followers = append(followers, fmt.Sprint(m.ID))
		}
	}
	return followers, cobra.ShellCompDirectiveNoFileComp
}
