package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/lockstep-rsm/lockstep/cluster/client"
)

func suspendCommand() *cobra.Command {
	return actionCommand(client.Suspend, "Suspended", &cobra.Command{
		Use:   "suspend",
		Short: "Hold back messages, new sessions and timers, from one position on",
		Long: "Clients wait, and no session expires. Queries and streams go on. The suspension lasts across\n" +
			"failovers and restarts, until 'lockstep resume'.",
	})
}

func resumeCommand() *cobra.Command {
	return actionCommand(client.Resume, "Resumed", &cobra.Command{Use: "resume", Short: "End a suspension"})
}

func actionCommand(act func(context.Context, client.Config) (client.Position, error), done string, command *cobra.Command) *cobra.Command {
	command.Example = "  lockstep " + command.Use + " --config demo/client.yaml"
	return clientCommand(command, func(config client.Config) (any, string, error) {
		position, err := act(command.Context(), config)
		return map[string]client.Position{"position": position}, fmt.Sprintf("%s at position %d.\n", done, position), err
	})
}

func shutdownCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "shutdown",
		Short: "Have every member write an image at one position, and stop there",
		Long: "Nothing is lost: sessions go on when the members are started again. The command waits, and says which\n" +
			"members stopped. It fails if one that was reachable has not. To stop one node, send it SIGTERM instead.",
		Example: "  lockstep shutdown --config demo/client.yaml",
	}
	wait := command.Flags().Duration("wait", time.Minute, "how long to wait for the members to stop")
	var running []client.MemberID
	clientCommand(command, func(config client.Config) (any, string, error) {
		if *wait <= 0 {
			return nil, "", fmt.Errorf("--wait is %v, and must be above 0", *wait)
		}
		report, err := client.ShutdownAndWait(command.Context(), config, *wait, func(id client.MemberID) {
			command.PrintErrf("member %d has stopped\n", id)
		})
		running = report.Running
		return report, describeShutdown(report), err
	})
	// The report is printed even if it is bad news.
	report := command.RunE
	command.RunE = func(command *cobra.Command, args []string) error {
		if err := report(command, args); err != nil || len(running) == 0 {
			return err
		}
		return fmt.Errorf("members %v did not stop within %v; see their logs", running, *wait)
	}
	return command
}

func describeShutdown(report client.ShutdownReport) string {
	var text strings.Builder
	fmt.Fprintf(&text, "Shut down at position %d.\n", report.Position)
	list := func(heading string, members []client.MemberID) {
		if len(members) > 0 {
			fmt.Fprintf(&text, "%s: %s\n", heading, strings.Trim(fmt.Sprint(members), "[]"))
		}
	}
	list("Stopped", report.Stopped)
	list("Still running", report.Running)
	list("Unreachable beforehand", report.Unreachable)
	return text.String()
}
