// Lockstep sets up and operates Lockstep clusters. Nodes themselves run inside the user's program.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
)

func main() {
	serveGoVet(os.Args[1:])
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := rootCommand().ExecuteContext(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "lockstep:", err)
		os.Exit(exitStatus(err))
	}
}

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "lockstep",
		Short:         "Set up and operate Lockstep clusters",
		Example:       "  lockstep init --dir demo --nodes 3\n  lockstep status --config demo/client.yaml",
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetFlagErrorFunc(withUsage)
	addGroup(root, "Setting up:", initCommand(), formatCommand(), certsCommand(), tokenCommand(), vetCommand())
	addGroup(root, "On a running cluster:",
		statusCommand(), waitCommand(), leaderCommand(), memberCommand(), sessionCommand(), streamCommand(), configCommand(), versionCommand(),
		snapshotCommand(), suspendCommand(), resumeCommand(), shutdownCommand(), backupCommand(), exportCommand(),
		acceptClockCommand(), acceptLossCommand(),
	)
	addGroup(root, "On files:", describeCommand(), restoreCommand(), recoverCommand(), quarantineCommand(), logCommand(), archiveCommand())
	return root
}

func requiredFlag(command *cobra.Command, name, usage string) *string {
	value := command.Flags().String(name, "", usage+" (required)")
	cobra.CheckErr(command.MarkFlagRequired(name))
	return value
}

// configFlag is for a "client" or a "node".
func configFlag(command *cobra.Command, of string) *string {
	usage := fmt.Sprintf("the %s config file (required, unless LOCKSTEP_%s_* variables say it all)", of, strings.ToUpper(of))
	path := command.Flags().String("config", "", usage)
	cobra.CheckErr(command.MarkFlagFilename("config", "yaml", "yml"))
	return path
}
