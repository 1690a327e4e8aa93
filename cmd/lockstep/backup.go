package main

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/disk"
)

func backupCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "backup",
		Short: "Copy a running cluster to a file",
		Long: "Takes one member's images, the log after the older of them, the streams and the quarantine list, with all that\n" +
			"was committed before the command. Nothing is paused. The file appears only once it is whole and verified, is\n" +
			"private to its owner, and never replaces another. It is not encrypted.",
		Example: "  lockstep backup --config demo/client.yaml --out monday.backup",
	}
	out := requiredFlag(command, "out", "the file to make")
	member := command.Flags().Uint64("member", 0, "take it of the member with this `ID` (default: any, and the leader last)")
	cobra.CheckErr(command.RegisterFlagCompletionFunc("member", cobra.NoFileCompletions))
	command.AddCommand(backupVerifyCommand())
	return clientCommand(command, func(config client.Config) (any, string, error) {
		progress := byteProgress(command)
		info, err := client.Backup(command.Context(), config, *out, client.BackupOptions{
			Member:   client.MemberID(*member),
			Progress: func(from client.MemberID, bytes int64) { progress(fmt.Sprint("Copying member ", from), bytes, 0) },
		})
		return info, fmt.Sprintf("Wrote %s.\n%s", *out, describeSource(info)), err
	})
}

func backupVerifyCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "verify FILE",
		Short:   "Check a backup, and say what it holds",
		Long:    "Checks every checksum, that nothing is missing, and that this build can read the images and the entries.\n" + exitHelp,
		Example: "  lockstep backup verify monday.backup",
		Args:    cobra.ExactArgs(1),
	}
	asJSON := command.Flags().Bool("json", false, "print JSON")
	command.RunE = func(command *cobra.Command, args []string) error {
		report, err := cluster.VerifyBackup(command.Context(), args[0], byteProgress(command))
		if err != nil {
			return asFinding(err)
		} else if *asJSON {
			return writeJSON(command.OutOrStdout(), report)
		}
		_, err = fmt.Fprintf(command.OutOrStdout(), "%sIt ends at %s.\nThe backup is sound.\n", describeSource(report.Source), describeEnd(report))
		return err
	}
	return command
}

func describeSource(s client.BackupInfo) string {
	var text strings.Builder
	fmt.Fprintf(&text, "Member %d of cluster %+q", s.Member, s.Cluster)
	if !s.Taken.IsZero() {
		fmt.Fprintf(&text, ", taken %s", s.Taken.Format(time.RFC3339))
	}
	fmt.Fprintf(&text, ": positions %d to %d, %s, and %s in %s; %d bytes with the checksum %.16s.\n",
		max(s.From, 1), s.Last, counted(len(s.Images), "image"), counted(s.Events, "event"), counted(s.Streams, "stream"), s.Bytes, s.Checksum)
	return text.String()
}

func describeEnd(r cluster.RestoreReport) string {
	if r.Time.IsZero() {
		return fmt.Sprint("position ", r.Position)
	}
	return fmt.Sprintf("position %d, cluster time %s", r.Position, r.Time.Format(time.RFC3339Nano))
}

// byteProgress writes a line to the error stream every two seconds, so short work has none.
func byteProgress(command *cobra.Command) func(step string, done, total int64) {
	last := time.Now()
	return func(step string, done, total int64) {
		if time.Since(last) < 2*time.Second {
			return
		}
		line := fmt.Sprintf("%s: %d MiB", step, done>>20)
		last = time.Now()
		if total > 0 {
			line += fmt.Sprintf(" of %d", total>>20)
		}
		fmt.Fprintln(command.ErrOrStderr(), line)
	}
}

func asFinding(err error) error {
	if errors.Is(err, cluster.ErrBackupDamaged) || errors.Is(err, cluster.ErrArchiveDamaged) || errors.Is(err, disk.ErrLost) {
		return finding{err}
	}
	return err
}
