package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/verdict"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

func statusCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "status",
		Short:   "Say whether the cluster takes messages, and show each member and the other sites",
		Long:    "Asks each member once. It needs no leader, and fails only if no member answers.",
		Example: "  lockstep status --config demo/client.yaml --json",
	}
	return clientCommand(command, func(config client.Config) (any, string, error) {
		status, err := client.Status(command.Context(), config)
		return struct {
			client.ClusterStatus
			Verdict verdict.Verdict   `json:"verdict"`
			Invited []client.MemberID `json:"invited,omitempty"`
		}{status, verdict.Of(status.Members), invited(status)}, statusTable(status), err
	})
}

func invited(status client.ClusterStatus) (members []client.MemberID) {
	for _, m := range verdict.Members(status.Members) {
		if m.Standing == client.StandingInvited {
			members = append(members, m.ID)
		}
	}
	return members
}

func statusTable(status client.ClusterStatus) string {
	var text strings.Builder
	v := verdict.Of(status.Members)
	fmt.Fprintf(&text, "%s\n\n", strings.Join(append([]string{v.Headline}, v.Notes...), "\n"))
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	placed := slices.ContainsFunc(status.View.Members, func(m client.ViewMember) bool { return place(m) != "-" })
	fmt.Fprint(table, "MEMBER\tROLE\tADDRESS\t")
	if placed {
		fmt.Fprint(table, "PLACE\t")
	}
	fmt.Fprintln(table, "TERM\tCOMMIT\tAPPLIED\tIMAGE")
	var leader client.MemberStatus
	for _, m := range verdict.Members(status.Members) {
		role := string(m.Role)
		if m.Standing == client.StandingInvited || (m.Standing == client.StandingJoining && m.Answers()) {
			role = string(m.Standing)
		}
		fmt.Fprintf(table, "%d\t%s\t%s\t", m.ID, role, cmp.Or(m.Address, "-"))
		if placed {
			fmt.Fprint(table, place(status.View.Member(m.ID)), "\t")
		}
		switch {
		case !m.Answers():
			fmt.Fprintln(table, "-\t-\t-\t-")
		case m.ImagePosition == 0:
			fmt.Fprintf(table, "%d\t%d\t%d\tnone\n", m.Term, m.CommitPosition, m.AppliedPosition)
		default:
			fmt.Fprintf(table, "%d\t%d\t%d\t%d (%.12s)\n", m.Term, m.CommitPosition, m.AppliedPosition, m.ImagePosition, m.ImageDigest)
		}
		if m.ID == status.Leader {
			leader = m.MemberStatus
		}
	}
	_ = table.Flush() // a Builder takes every write
	if a := leader.Archive; a != nil && a.Position == 0 {
		text.WriteString("The leader has yet to see anything in the archive.\n")
	} else if a != nil {
		fmt.Fprintf(&text, "The archive has the log through position %d, and is %v behind.\n", a.Position, a.Lag.Round(100*time.Millisecond))
	}
	for _, q := range leader.Quarantine {
		fmt.Fprintf(&text, "%s, at position %d, was quarantined on %s: %q.\n", capitalized(wire.Printable(q.Call())), q.Position, q.Time.Format(time.DateOnly), q.Reason)
	}
	for _, site := range status.Sites {
		writeSite(&text, site, status.View.Cluster, time.Now())
	}
	return text.String()
}

// place is "site/zone", or as much of that as the member has.
func place(m client.ViewMember) string {
	return cmp.Or(strings.Trim(m.Site+"/"+m.Zone, "/"), "-")
}

// writeSite lists only another cluster's members, since those of this one are in the first table.
func writeSite(text *strings.Builder, site client.SiteStatus, cluster string, now time.Time) {
	other := len(site.View.Members) > 0 && site.View.Cluster != cluster
	fmt.Fprintf(text, "\nSite %s", site.Name)
	if other {
		fmt.Fprintf(text, ", with cluster %q,", site.View.Cluster)
	}
	if site.Heard.IsZero() {
		text.WriteString(" has not been heard from.\n")
	} else {
		fmt.Fprintf(text, " was heard from %v ago.\n", max(now.Sub(site.Heard), 0).Round(time.Second))
	}
	if site.Error != "" {
		fmt.Fprintf(text, "It cannot be reached: %q.\n", site.Error)
	}
	if !other {
		return
	}
	table := tabwriter.NewWriter(text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "MEMBER\tROLE\tADDRESS\tPLACE")
	for _, m := range site.View.Members {
		role := "non-voter"
		if m.ID == site.View.Leader {
			role = "last leader"
		} else if m.Voter {
			role = "voter"
		}
		fmt.Fprintf(table, "%d\t%s\t%s\t%s\n", m.ID, role, m.Address, place(m))
	}
	_ = table.Flush() // a Builder takes every write
}
