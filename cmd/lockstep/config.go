package main

import "github.com/spf13/cobra"

func configCommand() *cobra.Command {
	command := &cobra.Command{Use: "config", Short: "Read and change a running cluster's live configuration"}
	command.AddCommand(configGetCommand(), configSetCommand(), configDeleteCommand(), configListCommand(), configHistoryCommand())
	command.AddCommand(configWatchCommand(), configStatusCommand())
	return command
}
