package main

import (
	"fmt"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/lockstep-rsm/lockstep/cluster/client"
)

func versionCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "version",
		Short:   "Show the application version in force, and those that each member supports",
		Example: "  lockstep version --config demo/client.yaml",
	}
	command.AddCommand(activateCommand())
	return clientCommand(command, func(config client.Config) (any, string, error) {
		status, err := client.Status(command.Context(), config)
		return status, versionTable(status), err
	})
}

func versionTable(status client.ClusterStatus) string {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "MEMBER\tROLE\tIN FORCE\tSUPPORTS")
	for _, m := range status.Members {
		if m.Role == client.Unreachable {
			fmt.Fprintf(table, "%d\t%s\t-\t-\n", m.ID, m.Role)
		} else {
			fmt.Fprintf(table, "%d\t%s\t%d\t%v\n", m.ID, m.Role, m.AppVersion, m.AppVersions)
		}
	}
	_ = table.Flush() // a Builder takes every write
	return text.String()
}

func activateCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "activate N",
		Short: "Put an application version in force, on every member at one position",
		Long: "It is declined until every voter answers that it supports the version. There is no way back: from then\n" +
			"on, a build that lacks the version does not start, and a non-voter that runs one stops.",
		Example:           "  lockstep version activate 2 --config demo/client.yaml",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	return clientCommand(command, func(config client.Config) (any, string, error) {
		version, err := strconv.ParseUint(command.Flags().Arg(0), 10, 32)
		if err != nil || version == 0 {
			return nil, "", fmt.Errorf("%q is not a version; give a whole number from 1", command.Flags().Arg(0))
		}
		var result struct {
			Version  uint32          `json:"version"`
			Position client.Position `json:"position"`
		}
		result.Version = uint32(version)
		result.Position, err = client.ActivateVersion(command.Context(), config, result.Version)
		return result, fmt.Sprintf("Application version %d is in force at position %d.\n", version, result.Position), err
	})
}
