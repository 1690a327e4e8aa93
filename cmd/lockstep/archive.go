package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	_ "github.com/lockstep-rsm/lockstep/cluster/bucket" // for s3:// locations
	"github.com/lockstep-rsm/lockstep/internal/archive"
	"github.com/lockstep-rsm/lockstep/internal/environment"
)

const archiveHelp = "ARCHIVE is a directory or an s3:// URL, as in a node's config. ARCHIVE#HISTORY names one of its histories."

func archiveCommand() *cobra.Command {
	command := &cobra.Command{Use: "archive", Short: "Check an archive, or remove its oldest part"}
	command.AddCommand(archiveVerifyCommand(), archivePruneCommand())
	return command
}

// onArchive gives a command its argument, and the flag that guards against the wrong one.
func onArchive(command *cobra.Command, run func(*archive.Archive) error) *cobra.Command {
	cluster := command.Flags().String("cluster", "", "refuse the archive unless it is that of the cluster with this `NAME`")
	command.Args = cobra.ExactArgs(1)
	command.RunE = func(command *cobra.Command, args []string) error {
		a, err := archive.Open(command.Context(), environment.From(command.Context()).FS, args[0], *cluster)
		if err != nil {
			return asFinding(err)
		}
		defer a.Close()
		return asFinding(run(a))
	}
	return command
}

func archiveVerifyCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "verify ARCHIVE",
		Short: "Read all of an archive, and say what it covers",
		Long: "Checks every checksum, that this build can decode every entry, and that no entry or event is missing.\n" +
			"The cluster may be running.\n" + archiveHelp + "\n" + exitHelp,
		Example: "  lockstep archive verify /mnt/archive --cluster demo",
	}
	asJSON := command.Flags().Bool("json", false, "print JSON")
	return onArchive(command, func(a *archive.Archive) error {
		histories, err := a.Verify(command.Context())
		if err != nil {
			return err
		}
		s := archiveSummary{Cluster: a.Cluster, Histories: histories}
		s.Sound = !slices.ContainsFunc(histories, func(r archive.Report) bool { return len(r.Damage) > 0 })
		if err := show(command.OutOrStdout(), *asJSON, s); err != nil || s.Sound {
			return err
		}
		return finding{fmt.Errorf("%s is damaged", a.Location)}
	})
}

type archiveSummary struct {
	Cluster   string           `json:"cluster"`
	Histories []archive.Report `json:"histories"`
	Sound     bool             `json:"sound"`
}

func (s archiveSummary) String() string {
	var text strings.Builder
	line := func(format string, args ...any) { fmt.Fprintf(&text, format+"\n", args...) }
	line("The archive of cluster %+q has %s.", s.Cluster, counted(len(s.Histories), "history"))
	for _, h := range s.Histories {
		if h.Parent != 0 {
			line("History %016x, which leaves %016x after position %d:", h.Incarnation, h.Parent, h.After)
		} else {
			line("History %016x:", h.Incarnation)
		}
		if !h.Until.IsZero() {
			line("  Positions %d to %d, from %s to %s.", max(h.From, 1), h.To, h.Since.Format(time.RFC3339Nano), h.Until.Format(time.RFC3339Nano))
		}
		line("  %s, and %s in %s; %s of %s, compressed from %s.", counted(h.Images, "image"), counted(h.Events, "event"), counted(h.Streams, "stream"),
			counted(h.Segments, "segment"), humanize.IBytes(uint64(h.Bytes)), humanize.IBytes(uint64(h.RawBytes)))
		for _, loss := range h.Losses {
			line("  Gone before it was archived: %s.", loss)
		}
		for _, damage := range h.Damage {
			line("  Damage: %s", damage)
		}
	}
	if s.Sound {
		line("The archive is sound.")
	}
	return text.String()
}

func archivePruneCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "prune ARCHIVE",
		Short: "Remove what is not needed for any moment from a time on",
		Long: "Says what will go, asks, and removes all before the newest image that is earlier than the time. The cluster may be running.\n" +
			"If it is interrupted, the rest is readable, and the next run finishes it. A history that a later one had replaced\n" +
			"by that time keeps its last image and what follows, unless it is named.\n" + archiveHelp + "\n" +
			"Exit status: 0 if done, 3 if the archive is damaged, 4 if declined with nothing changed, 1 for any other failure.",
		Example: "  lockstep archive prune /mnt/archive --before 2026-01-01\n  lockstep archive prune /mnt/archive --keep 2160h --cluster demo --yes",
	}
	flags := command.Flags()
	beforeText := flags.String("before", "", "the first cluster `TIME` to keep: a date, which means its start in UTC, or RFC 3339 with a zone")
	keep := flags.Duration("keep", 0, "keep this `DURATION` back from now, such as 720h")
	command.MarkFlagsOneRequired("before", "keep")
	command.MarkFlagsMutuallyExclusive("before", "keep")
	confirm := confirmation(command)
	return onArchive(command, func(a *archive.Archive) error {
		before := time.Now().Add(-*keep)
		if err := parseTime("before", *beforeText, &before); err != nil {
			return err
		} else if *beforeText == "" && *keep <= 0 {
			return errors.New("--before is empty, or --keep is not above 0")
		} else if before.After(time.Now()) {
			return fmt.Errorf("--before is %s, which has yet to come", before.Format(time.RFC3339))
		}
		cuts, err := a.PlanPrune(command.Context(), before)
		if err != nil {
			return err
		}
		for _, cut := range cuts {
			if cut.Whole {
				command.PrintErrf("History %016x goes whole, since a later one had taken its place.\n", cut.Incarnation)
			} else {
				command.PrintErrf("History %016x will start at position %d, cluster time %s.\n", cut.Incarnation, cut.Position, cut.Time.Format(time.RFC3339Nano))
			}
		}
		if len(cuts) > 0 {
			if err := confirm(fmt.Sprintf("Remove all before that from the archive of cluster %+q, for good?", a.Cluster)); err != nil {
				return err
			}
		}
		removed, err := a.Prune(command.Context(), cuts)
		if err != nil {
			return err
		}
		_, err = fmt.Fprintf(command.OutOrStdout(), "Removed %s.\n", counted(removed, "object"))
		return err
	})
}
