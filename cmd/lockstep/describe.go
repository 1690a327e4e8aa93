package main

import (
	"errors"
	"fmt"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/internal/mark"
)

func describeCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "describe DIR",
		Short: "Show who a data directory's node is, whether it runs, and its last errors",
		Long: "Reads the mark file, which a node writes once a second. It works after a crash or a failed start,\n" +
			"and beside a running node. It needs no config, takes no lock on the directory, and changes nothing.\n" +
			"Exit status: 0 if the node is running, starting or was stopped in order; 3 if it has failed, has crashed\n" +
			"or is silent, or if the mark is damaged; 1 if there is no mark to read.",
		Example: "  lockstep describe demo/node-1\n  lockstep describe /var/lib/equities --json",
		Args:    cobra.ExactArgs(1),
		ValidArgsFunction: func(_ *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
			if len(args) > 0 {
				return nil, cobra.ShellCompDirectiveNoFileComp
			}
			return nil, cobra.ShellCompDirectiveFilterDirs
		},
	}
	asJSON := command.Flags().Bool("json", false, "print JSON")
	command.RunE = func(command *cobra.Command, args []string) error {
		found, err := cluster.Describe(command.Context(), args[0])
		if errors.Is(err, mark.ErrDamaged) {
			return finding{err}
		} else if err != nil {
			return err
		}
		if err := show(command.OutOrStdout(), *asJSON, description{found}); err != nil {
			return err
		}
		if trouble := troubledStates[found.State]; trouble != "" {
			return finding{errors.New(trouble)}
		}
		return nil
	}
	return command
}

var troubledStates = map[cluster.RunState]string{
	cluster.RunFailed:  "the node has stopped on an error",
	cluster.RunCrashed: "the node's process ended without a word: it was killed or crashed, or the power was cut",
	cluster.RunSilent:  "the node has stopped writing heartbeats: its process is frozen, or its disk hangs",
}

type description struct{ cluster.Mark }

func (d description) String() string {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "State:\t%s\n", d.State)
	if d.Member != 0 {
		fmt.Fprintf(table, "Member:\t%d of cluster %q, incarnation %016x\n", d.Member, d.Cluster, d.Incarnation)
	}
	fmt.Fprintf(table, "Process:\t%d on %s (%s)\n", d.PID, d.Host, d.Build)
	fmt.Fprintf(table, "Started:\t%s\nHeartbeat:\t%s\n", formatTime(d.Started), formatTime(d.Heartbeat))
	if d.Role != "" {
		fmt.Fprintf(table, "At the heartbeat:\t%s in term %d; committed %d, applied %d", d.Role, d.Term, d.CommitPosition, d.AppliedPosition)
		if d.State == cluster.RunRunning && d.Ready {
			fmt.Fprint(table, "; ready")
		} else if d.State == cluster.RunRunning {
			fmt.Fprint(table, "; not ready")
		}
		fmt.Fprintf(table, "\nClient address:\t%s\n", d.Address)
	}
	if d.Page != "" {
		fmt.Fprintf(table, "Status page:\t%s\n", d.Page)
	}
	_ = table.Flush() // a Builder takes every write
	listErrors(&text, "errors", d.Errors)
	listErrors(&text, "warnings", d.Warnings)
	return mark.Visible(text.String())
}

// listErrors indents every line of a text, so that none can pass for the command's own.
func listErrors(to *strings.Builder, kind string, troubles []cluster.Trouble) {
	if len(troubles) == 0 {
		return
	}
	fmt.Fprintf(to, "\nLast %s, newest first:\n", kind)
	for _, t := range troubles {
		fmt.Fprintf(to, "  %s", formatTime(t.Last))
		if t.Count > 1 {
			fmt.Fprintf(to, ", %d times since %s", t.Count, t.First.Format(time.RFC3339))
		}
		fmt.Fprintf(to, "\n    %s\n", strings.ReplaceAll(strings.TrimSpace(t.Text), "\n", "\n    "))
	}
}

func formatTime(t time.Time) string {
	return fmt.Sprintf("%s (%s)", t.Format(time.RFC3339), humanize.Time(t))
}
