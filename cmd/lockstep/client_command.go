package main

import (
	"cmp"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/lockstep-rsm/lockstep/cluster/client"
)

// leaderTimeout is shorter than a session's, since someone is waiting at a terminal.
const leaderTimeout = 10 * time.Second

// clientCommand gives a command the flags of those that talk to a running cluster. Do returns the
// result for --json, and the same as text. The command's arguments are in command.Flags().Args().
func clientCommand(command *cobra.Command, do func(client.Config) (result any, text string, err error)) *cobra.Command {
	path := configFlag(command, "client")
	asJSON := command.Flags().Bool("json", false, "print JSON")
	if command.Args == nil {
		command.Args, command.ValidArgsFunction = cobra.NoArgs, cobra.NoFileCompletions
	}
	command.Long = cmp.Or(command.Long, command.Short+".") + "\n" + clientExitHelp
	command.RunE = func(command *cobra.Command, _ []string) error {
		config, err := client.LoadConfig(*path)
		if err != nil {
			return err
		}
		config.ReconnectTimeout = cmp.Or(config.ReconnectTimeout, leaderTimeout)
		result, text, err := do(config)
		if err != nil {
			return err
		}
		if *asJSON {
			return writeJSON(command.OutOrStdout(), result)
		}
		_, err = io.WriteString(command.OutOrStdout(), text)
		return err
	}
	return command
}
