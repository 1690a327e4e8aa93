package main

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/lockstep-rsm/lockstep/cluster/client"
)

// progressInterval is the least time between two lines that differ only in their figures.
const progressInterval = time.Second

func memberTable(members client.Membership) string {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "MEMBER\tSTANDING\tADDRESS\tPEER ADDRESS\tAPPLIED\tCONDITION")
	for _, m := range members.Members {
		standing, applied := string(m.Standing), "-"
		if m.ID == members.Leader {
			standing += ", leads"
		}
		if m.Reachable {
			applied = fmt.Sprint(m.AppliedPosition)
		}
		fmt.Fprintf(table, "%d\t%s\t%s\t%s\t%s\t%s\n", m.ID, standing, cmp.Or(m.Address, "-"), cmp.Or(m.PeerAddress, "-"), applied, condition(m))
	}
	_ = table.Flush() // a Builder takes every write
	return text.String()
}

func condition(m client.MemberInfo) string {
	switch {
	case m.Standing == client.StandingInvited:
		return "awaited: start its node"
	case m.Invited && m.Standing == client.StandingVoter:
		return "about to be removed, for its replacement"
	case !m.Reachable:
		return "unreachable"
	case m.Standing == client.StandingJoining && !m.CaughtUp:
		return "catching up"
	case !m.Follows:
		return "not following the leader"
	case !m.CaughtUp:
		return "behind in its service"
	case m.StreamHoles > 0:
		return "fetching the streams' past events"
	}
	return "caught up"
}

func memberProgress(w io.Writer) func(client.MemberInfo, client.Position) {
	var last string
	var printedAt time.Time
	return func(m client.MemberInfo, commit client.Position) {
		state := condition(m)
		switch {
		case m.Standing == client.StandingInvited:
			state = "awaited: start its node, unless it runs"
		case m.Standing == client.StandingNonVoter && m.Reachable && !m.CaughtUp:
			state = "catching up" // it has no standing of its own for that, as a future voter has
		}
		line, moves := fmt.Sprintf("Member %d (%s) is %s", m.ID, m.Standing, state), m.Reachable && m.AppliedPosition < commit && !m.CaughtUp
		if line == last && (!moves || time.Since(printedAt) < progressInterval) {
			return
		}
		last, printedAt = line, time.Now()
		if moves {
			line += fmt.Sprintf(", at position %d of %d", m.AppliedPosition, commit)
		}
		fmt.Fprintln(w, line+".")
	}
}
