package main

import (
	"cmp"
	"io"
	"log/slog"
	"strings"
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
	command.Long = strings.TrimSpace(command.Long + "\n\n" + clientExitHelp)
	command.RunE = func(command *cobra.Command, _ []string) error {
		config, err := client.LoadConfig(*path)
		if err != nil && *path == "" {
			return withUsage(command, err)
		} else if err != nil {
			return err
		}
		config.ReconnectTimeout = cmp.Or(config.ReconnectTimeout, leaderTimeout)
		config.Logger = slog.New(slog.NewTextHandler(command.ErrOrStderr(), nil))
		// An idle reader keeps what the process knows of the cluster from one request to the next. So a command that
		// polls asks its lookup source no more often, warns of it once, and outlasts its seed.
		keeper, err := client.NewReader(config)
		if err != nil {
			return err
		}
		defer keeper.Close()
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
