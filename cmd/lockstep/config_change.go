package main

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/lockstep-rsm/lockstep/cluster/client"
)

const changeHelp = "It needs an admin, and works during a suspension. If the leader fails meanwhile the next is asked, and the\n" +
	"change is made once. If the outcome cannot be learned, the message says so: look in the history."

func configSetCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "set NAME VALUE",
		Short: "Set a value, or one of Lockstep's limits",
		Long:  "It takes effect on every replica at one position. The service may refuse it.\n" + changeHelp,
		Example: "  lockstep config set --config demo/client.yaml instrument/DEMO \"Demo Inc\"\n" +
			"  lockstep config set --config demo/client.yaml band/DEMO 95..105 --depends-on instrument/DEMO\n" +
			"  lockstep config set --config demo/client.yaml band/DEMO 90..110 --if-version 2\n" +
			"  lockstep config set --config demo/client.yaml lockstep.max_sessions 500\n" +
			"  lockstep config set --config demo/client.yaml -- note/offset -5",
		Args:              cobra.ExactArgs(2),
		ValidArgsFunction: completeName,
	}
	dependsOn := command.Flags().StringSlice("depends-on", nil, "the `NAMES` of values that it needs, or \"\" for none (default: as they are)")
	cobra.CheckErr(command.RegisterFlagCompletionFunc("depends-on", completeNames))
	ifVersion := ifVersionFlag(command, "only if the value is at this `VERSION`, or for 0 does not exist")
	return clientCommand(command, func(config client.Config) (any, string, error) {
		args := command.Flags().Args()
		set := client.Set{Name: args[0], Text: args[1], DependsOn: *dependsOn, IfVersion: ifVersion()}
		if !command.Flags().Changed("depends-on") {
			old, err := client.GetValue(command.Context(), config, set.Name)
			if err != nil && !errors.Is(err, client.ErrNoValue) {
				return nil, "", err
			}
			set.DependsOn = slices.Clone(old.DependsOn)
			if set.IfVersion == nil {
				set.IfVersion = &old.Version
			}
		}
		change, err := client.SetValue(command.Context(), config, set)
		return change, fmt.Sprintf("Set %s, as version %d, at position %d.\n", change.Name, change.Version, change.Position), err
	})
}

func configDeleteCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "delete NAME",
		Short: "Delete a value",
		Long: "It is declined if another value depends on it, or the service refuses. A limit goes back to what the leader's\nfile says. " +
			changeHelp,
		Example:           "  lockstep config delete --config demo/client.yaml halt/DEMO --yes",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: completeName,
	}
	ifVersion, confirm := ifVersionFlag(command, "only if the value is at this `VERSION`"), confirmation(command)
	return clientCommand(command, func(config client.Config) (any, string, error) {
		old, err := client.GetValue(command.Context(), config, command.Flags().Arg(0))
		if errors.Is(err, client.ErrNoValue) {
			return nil, "", fmt.Errorf("%w: %w", client.ErrDeclined, err)
		} else if err != nil {
			return nil, "", err
		}
		if err := confirm(fmt.Sprintf("Delete %s, which is %s at version %d?", old.Name, plainText(old.Text), old.Version)); err != nil {
			return nil, "", err
		}
		// What is deleted is what was shown.
		version := ifVersion()
		if version == nil {
			version = &old.Version
		}
		change, err := client.DeleteValue(command.Context(), config, old.Name, version)
		return change, fmt.Sprintf("Deleted %s, as version %d, at position %d.\n", change.Name, change.Version, change.Position), err
	})
}

// ifVersionFlag gives nil if the flag is not set.
func ifVersionFlag(command *cobra.Command, usage string) func() *uint64 {
	version := command.Flags().Uint64("if-version", 0, usage)
	cobra.CheckErr(command.RegisterFlagCompletionFunc("if-version", cobra.NoFileCompletions))
	return func() *uint64 {
		if command.Flags().Changed("if-version") {
			return version
		}
		return nil
	}
}
