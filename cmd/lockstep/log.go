package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/datadir"
	"github.com/lockstep-rsm/lockstep/internal/disk"
	"github.com/lockstep-rsm/lockstep/internal/environment"
)

const dirHelp = "DIR is the data directory of a node that is not running, a copy of one, a backup or an archive. Nothing in it is changed."

func logCommand() *cobra.Command {
	command := &cobra.Command{Use: "log", Short: "Read the log of a stopped node, a backup or an archive"}
	command.AddCommand(logDumpCommand(), logVerifyCommand())
	return command
}

func withDirectory(ctx context.Context, path string, use func(*datadir.View) error) error {
	return withPartOf(ctx, path, datadir.Selection{}, use)
}

func withPartOf(ctx context.Context, path string, part datadir.Selection, use func(*datadir.View) error) error {
	dir, err := datadir.OpenSource(ctx, environment.From(ctx).FS, path, part)
	if err == nil {
		err = use(dir)
		err = errors.Join(err, dir.Close())
	}
	return asFinding(err)
}

func logVerifyCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "verify DIR",
		Short: "Check every checksum and entry of the log",
		Long: "Checks every frame, that the log is as long as the store has noted, that this build can decode every\n" +
			"entry, and that there is a point to replay from. A torn last write, as a crash leaves, is no damage.\n" + dirHelp + "\n" + exitHelp,
		Example: "  lockstep log verify demo/node-1",
		Args:    cobra.ExactArgs(1),
	}
	asJSON := command.Flags().Bool("json", false, "print JSON")
	command.RunE = func(command *cobra.Command, args []string) error {
		return withDirectory(command.Context(), args[0], func(dir *datadir.View) error {
			summary, err := verifyLog(command.Context(), dir)
			if err != nil {
				return err
			}
			if err := show(command.OutOrStdout(), *asJSON, summary); err != nil || summary.Sound {
				return err
			}
			return finding{fmt.Errorf("%s is damaged", args[0])}
		})
	}
	return command
}

type logSummary struct {
	Cluster   string            `json:"cluster"`
	Member    lockstep.MemberID `json:"member"`
	First     lockstep.Position `json:"first"`
	Committed lockstep.Position `json:"committed"`
	Last      lockstep.Position `json:"last"`
	Batches   uint64            `json:"batches"`
	Messages  uint64            `json:"messages"`
	Reports   uint64            `json:"reports"` // only a log of version 1 has any
	Sound     bool              `json:"sound"`
	// A node does not get past Damage. It repairs what is Mendable, or does without it.
	Damage   []string `json:"damage,omitempty"`
	Mendable []string `json:"mendable,omitempty"`
}

func verifyLog(ctx context.Context, dir *datadir.View) (logSummary, error) {
	s := logSummary{Cluster: dir.Identity.Cluster, Member: dir.Identity.Member}
	if err := dir.OpenLog(); errors.Is(err, disk.ErrLost) {
		s.Damage = []string{err.Error()}
		return s, nil
	} else if err != nil {
		return s, err
	}
	s.First, s.Committed, s.Last = dir.First, dir.Committed, dir.Last
	if dir.Lost != nil {
		s.Damage = append(s.Damage, dir.Lost.Error())
	}
	var b batch.Batch
	for position := dir.First; position <= dir.Last; position++ {
		entry, err := dir.Read(position)
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return s, err
		}
		if err := s.count(entry.Data, &b); err != nil {
			s.Damage = append(s.Damage, fmt.Sprintf("entry %d cannot be decoded; was it written by a newer build? %v", position, err))
			break
		}
	}
	if _, err := dir.Oldest(); errors.Is(err, disk.ErrLost) {
		s.Damage = append(s.Damage, err.Error())
	} else if err != nil {
		return s, err
	}
	for _, err := range dir.Mendable {
		s.Mendable = append(s.Mendable, err.Error())
	}
	s.Sound = len(s.Damage)+len(s.Mendable) == 0
	return s, nil
}

func (s *logSummary) count(entry []byte, b *batch.Batch) error {
	if len(entry) == 0 {
		return nil
	}
	if batch.IsReport(entry) {
		s.Reports++
		_, err := batch.DecodeReport(entry)
		return err
	}
	if err := b.Decode(entry); err != nil {
		return err
	}
	s.Batches++
	for _, run := range b.Runs {
		s.Messages += uint64(run.Messages.Count)
	}
	return nil
}

func (s logSummary) String() string {
	var text strings.Builder
	fmt.Fprintf(&text, "Member %d of cluster %+q.\n", s.Member, s.Cluster)
	if s.First > 0 && s.Last >= s.First {
		fmt.Fprintf(&text, "Entries %d to %d, known to be committed up to %d: %s with %s.\n",
			s.First, s.Last, s.Committed, counted(s.Batches, "batch"), counted(s.Messages, "message"))
	} else if s.First > 0 {
		fmt.Fprintf(&text, "No entries; the next is %d.\n", s.First)
	}
	for _, damage := range s.Damage {
		fmt.Fprintf(&text, "Damage: %s\n", damage)
	}
	for _, damage := range s.Mendable {
		fmt.Fprintf(&text, "Damage that a start can get past: %s\n", damage)
	}
	if s.Sound {
		text.WriteString("The log is sound.\n")
	}
	return text.String()
}
