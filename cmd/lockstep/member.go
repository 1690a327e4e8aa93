package main

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/ids"
)

// memberCompletionTimeout keeps a shell from hanging on a cluster that is down.
const memberCompletionTimeout = 2 * time.Second

const memberHelp = "\nIt is declined if the voters that are reachable and up to date would not be a majority afterwards.\n" +
	"If the cluster authenticates its clients, the config must be an admin's."

func memberCommand() *cobra.Command {
	command := &cobra.Command{Use: "member", Short: "List, add, remove, promote and replace members, while the cluster serves"}
	command.AddCommand(memberListCommand(), memberAddCommand(), memberRemoveCommand(), memberPromoteCommand(), memberReplaceCommand())
	return command
}

func memberListCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "list",
		Short:   "Show who votes, who is invited, and who has caught up",
		Long:    "Asks the leader, which asks each member. Without a leader, use \"lockstep status\".",
		Example: "  lockstep member list --config demo/client.yaml",
	}
	return clientCommand(command, func(config client.Config) (any, string, error) {
		members, err := client.Members(command.Context(), config)
		return members, memberTable(members), err
	})
}

func memberAddCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "add ID",
		Short: "Invite a new member, and wait until it has caught up and votes",
		Long: "Start its node on an empty directory, before this or after. It is sent a snapshot as a non-voter, and the\n" +
			"leader promotes it once its service has caught up and a majority is up. The cluster carries on if this\n" +
			"command is interrupted; repeat it to wait again, or withdraw the invitation with \"lockstep member remove\".\n" +
			"If the cluster authenticates its clients, the config must be an admin's.",
		Example: "  lockstep member add 4 --config demo/client.yaml\n  lockstep member add 5 --non-voter --no-wait --config demo/client.yaml",
	}
	var change client.MemberChange
	command.Flags().BoolVar(&change.NonVoter, "non-voter", false, "keep it a non-voter, to serve streams and queries or as a standby")
	command.Flags().BoolVar(&change.NoWait, "no-wait", false, "return once the node is invited")
	return memberChangeCommand(command, &change, client.AddMember, client.StandingInvited, client.StandingJoining)
}

func memberRemoveCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "remove ID",
		Short:   "Remove a member, or withdraw an invitation",
		Long:    "A leader hands over first. The member's node stops, and its data directory can never take part again." + memberHelp,
		Example: "  lockstep member remove 4 --config demo/client.yaml",
	}
	confirm := confirmation(command)
	return memberChangeCommand(command, new(client.MemberChange), func(ctx context.Context, config client.Config, change client.MemberChange) error {
		if err := confirmLoss(ctx, config, change, confirm, "Remove"); err != nil {
			return err
		}
		return client.RemoveMember(ctx, config, change)
	}, client.StandingInvited, client.StandingJoining, client.StandingNonVoter, client.StandingVoter)
}

func memberPromoteCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "promote ID",
		Short:   "Give a non-voter a vote, once it has caught up",
		Long:    "Waits for the member's service to catch up. A voter cannot be made a non-voter again." + memberHelp,
		Example: "  lockstep member promote 5 --config demo/client.yaml",
	}
	return memberChangeCommand(command, new(client.MemberChange), client.PromoteMember, client.StandingNonVoter)
}

func memberReplaceCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "replace ID",
		Short: "Bring back a member that is wiped, damaged or diverged, or move it to another machine",
		Long: "Removes the member's data directory from the cluster, and invites a node with the same id, config and\n" +
			"certificate. If the old node runs, it hands over and stops. Start it again, or one on another machine: it\n" +
			"moves any old files aside, catches up, and stands as the member did. The cluster carries on if this command\n" +
			"is interrupted; repeating it waits for a replacement that is under way, and begins another if that is done.\n" +
			"With --with, a member with another id is added first and the old one removed last, so no vote is ever missing." + memberHelp,
		Example: "  lockstep member replace 2 --config demo/client.yaml\n  lockstep member replace 2 --with 4 --config demo/client.yaml",
	}
	var change client.MemberChange
	command.Flags().Uint64Var((*uint64)(&change.With), "with", 0, "the id of a new member to take its place")
	command.Flags().BoolVar(&change.NoWait, "no-wait", false, "return once the node is invited")
	command.MarkFlagsMutuallyExclusive("with", "no-wait")
	cobra.CheckErr(command.RegisterFlagCompletionFunc("with", cobra.NoFileCompletions))
	confirm := confirmation(command)
	return memberChangeCommand(command, &change, func(ctx context.Context, config client.Config, change client.MemberChange) error {
		if err := confirmLoss(ctx, config, change, confirm, "Replace"); err != nil {
			return err
		}
		return client.ReplaceMember(ctx, config, change)
	}, client.StandingJoining, client.StandingNonVoter, client.StandingVoter)
}

// memberChangeCommand completes the ids of members with some standings, and prints the members afterwards.
func memberChangeCommand(command *cobra.Command, change *client.MemberChange,
	do func(context.Context, client.Config, client.MemberChange) error, completes ...client.Standing,
) *cobra.Command {
	command.Args = cobra.MatchAll(cobra.ExactArgs(1), func(_ *cobra.Command, args []string) error {
		id, err := strconv.ParseUint(args[0], 10, 32)
		change.ID = client.MemberID(id)
		if err != nil || id == 0 {
			return fmt.Errorf("a member's id is a number from 1 to %d, and %q is none", ids.MaxMember, args[0])
		}
		return nil
	})
	command.ValidArgsFunction = func(command *cobra.Command, args []string, _ string) (found []string, _ cobra.ShellCompDirective) {
		ctx, cancel := context.WithTimeout(command.Context(), memberCompletionTimeout)
		defer cancel()
		if config, err := client.LoadConfig(command.Flag("config").Value.String()); err == nil && len(args) == 0 {
			members, _ := client.Members(ctx, config) // without an answer there is nothing to offer
			for _, m := range members.Members {
				if slices.Contains(completes, m.Standing) {
					found = append(found, fmt.Sprintf("%d\t%s", m.ID, m.Standing))
				}
			}
		}
		return found, cobra.ShellCompDirectiveNoFileComp
	}
	return clientCommand(command, func(config client.Config) (any, string, error) {
		change.Progress = memberProgress(command.ErrOrStderr())
		if err := do(command.Context(), config, *change); err != nil {
			return nil, "", err
		}
		members, err := client.Members(command.Context(), config)
		if err != nil {
			err = fmt.Errorf("the change is made, and the members cannot be listed: %w", err)
		}
		return members, memberTable(members), err
	})
}

// confirmLoss asks only if there is a data directory to give up.
func confirmLoss(ctx context.Context, config client.Config, change client.MemberChange, confirm func(string) error, verb string) error {
	members, err := client.Members(ctx, config)
	i := slices.IndexFunc(members.Members, func(m client.MemberInfo) bool { return m.ID == change.ID })
	if err != nil || i < 0 || members.Members[i].Invited {
		return err
	}
	return confirm(fmt.Sprintf("%sMember %d is %s. If you go on, its data directory will never take part again, and its node stops if it runs.\n%s it?",
		memberTable(members), change.ID, condition(members.Members[i]), verb))
}
