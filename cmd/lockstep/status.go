package main

import (
	"fmt"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/lockstep-rsm/lockstep/cluster/client"
)

func statusCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "status",
		Short:   "Show the leader, and each member's role and positions",
		Long:    "Asks each member once. It needs no leader, and fails only if no member answers.",
		Example: "  lockstep status --config demo/client.yaml --json",
	}
	return clientCommand(command, func(config client.Config) (any, string, error) {
		status, err := client.Status(command.Context(), config)
		return status, statusTable(status), err
	})
}

func statusTable(status client.ClusterStatus) string {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "MEMBER\tROLE\tADDRESS\tTERM\tCOMMIT\tAPPLIED\tIMAGE")
	var leader client.MemberStatus
	for _, m := range status.Members {
		fmt.Fprintf(table, "%d\t%s\t%s\t", m.ID, m.Role, m.Address)
		switch {
		case m.Role == client.Unreachable:
			fmt.Fprintln(table, "-\t-\t-\t-")
		case m.ImagePosition == 0:
			fmt.Fprintf(table, "%d\t%d\t%d\tnone\n", m.Term, m.CommitPosition, m.AppliedPosition)
		default:
			fmt.Fprintf(table, "%d\t%d\t%d\t%d (%.12s)\n", m.Term, m.CommitPosition, m.AppliedPosition, m.ImagePosition, m.ImageDigest)
		}
		if m.ID == status.Leader {
			leader = m
		}
	}
	_ = table.Flush() // a Builder takes every write
	if status.Leader == 0 {
		text.WriteString("There is no leader.\n")
	}
	if leader.SuspendedFor != "" {
		fmt.Fprintf(&text, "The cluster is suspended: %s.\n", leader.SuspendedFor)
	} else if leader.Suspended {
		text.WriteString("The cluster is suspended.\n")
	}
	for _, q := range leader.Quarantine {
		fmt.Fprintf(&text, "Message %d of session %d, at position %d, was quarantined on %s: %q.\n",
			q.Message, q.Session, q.Position, q.Time.Format(time.DateOnly), q.Reason)
	}
	return text.String()
}
