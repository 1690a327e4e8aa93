package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/datadir"
)

type dumpOptions struct {
	from, to     lockstep.Position
	session      lockstep.SessionID
	cluster      string
	hex, asJSON  bool
	since, until time.Time
}

func logDumpCommand() *cobra.Command {
	var o dumpOptions
	var since, until string
	command := &cobra.Command{
		Use:   "dump DIR",
		Short: "Show the log's entries",
		Long: "Shows each entry with its sessions, messages and action, any call in it that made the service panic, and whether it passed the fence.\n" +
			"Payloads are escaped, or in hex. A damaged log is shown up to the damage.\n" + dirHelp + "\n" + exitHelp,
		Example: "  lockstep log dump demo/node-1 --from 1200 --to 1210\n" +
			"  lockstep log dump backup --session 7 --hex\n" +
			"  lockstep log dump /mnt/archive --since 2026-03-02T14:03:07Z --until 2026-03-02T14:03:08Z\n" +
			"  lockstep log dump backup --json | jq 'select(.action)'",
		Args: cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			if err := cmp.Or(parseTime("since", since, &o.since), parseTime("until", until, &o.until)); err != nil {
				return err
			} else if !o.until.IsZero() && o.until.Before(o.since) {
				return errors.New("--since is after --until")
			}
			part := datadir.Selection{Cluster: o.cluster, From: max(o.from, 1) - 1, To: o.to, Since: o.since, Until: o.until}
			return withPartOf(command.Context(), args[0], part, func(dir *datadir.View) error {
				if err := dir.OpenLog(); err != nil {
					return err
				}
				for _, damage := range dir.Mendable {
					command.PrintErrln("warning:", damage)
				}
				warn := func(text string) { command.PrintErrln("warning:", text) }
				for _, warning := range dir.Warnings {
					warn(warning)
				}
				out := bufio.NewWriter(command.OutOrStdout())
				err := dumpLog(command.Context(), dir, o, out, warn)
				return errors.Join(cmp.Or(err, out.Flush()), dir.Lost)
			})
		},
	}
	flags := command.Flags()
	flags.Uint64Var((*uint64)(&o.from), "from", 0, "the first `POSITION` (default: the oldest held)")
	flags.Uint64Var((*uint64)(&o.to), "to", 0, "the last `POSITION` (default: the newest)")
	flags.StringVar(&since, "since", "", "start with the first batch at or after this cluster `TIME`")
	flags.StringVar(&until, "until", "", "stop before the first batch after this cluster `TIME`")
	command.MarkFlagsMutuallyExclusive("from", "since")
	flags.Uint64Var((*uint64)(&o.session), "session", 0, "show only what names the session with this `ID`")
	flags.StringVar(&o.cluster, "cluster", "", "refuse DIR unless it is of the cluster with this `NAME`")
	flags.BoolVar(&o.hex, "hex", false, "show payloads in hex")
	flags.BoolVar(&o.asJSON, "json", false, "print a line of JSON for each entry, with payloads in hex")
	return command
}

func dumpLog(ctx context.Context, dir *datadir.View, o dumpOptions, out io.Writer, warn func(string)) error {
	from, to := max(o.from, dir.First), min(cmp.Or(o.to, dir.Last), dir.Last)
	if o.to != 0 && o.from > o.to {
		return fmt.Errorf("--from %d is after --to %d", o.from, o.to)
	} else if (from > to && (o.from != 0 || o.to != 0)) || (dir.Archived && o.from != 0 && o.from < dir.First) {
		return fmt.Errorf("the log holds only entries %d to %d", dir.First, dir.Last)
	}
	fence, position := newFenceTracker(dir, from)
	var b batch.Batch
	// now is the time of the latest batch that the fence has not skipped.
	var now time.Time
	for ; position <= to; position++ {
		entry, err := dir.Read(position)
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
		e := dumpedEntry{Position: position, Term: entry.Term, Committed: position <= dir.Committed, Kind: "raft"}
		fence.before(position, entry.Term)
		if batch.IsReport(entry.Data) {
			err = e.setReport(entry.Data)
		} else if len(entry.Data) > 0 {
			err = b.Decode(entry.Data)
			if err == nil {
				e.setBatch(&b, fence.judge(entry.Term, &b), o.session, dir.Quarantine)
				e.setPanics(dir.Poison, dir.Quarantine)
			}
		}
		if e.Batch != nil && e.Batch.Fence != "skipped" {
			now = e.Batch.Time
		}
		switch {
		case err != nil:
			return finding{fmt.Errorf("entry %d cannot be decoded; was it written by a newer build? %w", position, err)}
		case !o.until.IsZero() && now.After(o.until):
			return nil
		case position < from || now.Before(o.since) || (o.session != 0 && len(e.Connects)+len(e.Runs)+len(e.Ends) == 0):
		case o.asJSON:
			err = writeJSON(out, e)
		default:
			_, err = io.WriteString(out, e.text(o.hex))
		}
		if err != nil {
			return err
		}
	}
	if end := now.Format(time.RFC3339Nano); to == dir.Last && now.Before(o.since) {
		return fmt.Errorf("the log ends at %s, before --since", end)
	} else if to == dir.Last && now.Before(o.until) {
		warn("the log ends at " + end + ", before --until")
	}
	return nil
}

// fenceTracker follows the fence through the log. In a trimmed log it is not known until an image or a new term.
type fenceTracker struct {
	dir   *datadir.View
	fence batch.Fence
	known bool
	term  lockstep.Term // that of the entry before
}

// newFenceTracker also returns where to start reading, so as to know the fence at from.
func newFenceTracker(dir *datadir.View, from lockstep.Position) (*fenceTracker, lockstep.Position) {
	t := &fenceTracker{dir: dir, known: dir.First == 1}
	for _, image := range dir.Images.List() {
		if image.Position < from && image.Position+1 >= dir.First && t.load(image.Position) {
			return t, image.Position + 1
		}
	}
	return t, dir.First
}

// load ignores a bad image, which it is for "snapshot verify" to report.
func (t *fenceTracker) load(position lockstep.Position) bool {
	loaded, err := loadAgent(func() (io.ReadCloser, error) { return t.dir.Images.Open(position) })
	if err != nil || loaded.Header.Cluster != t.dir.Cluster() || loaded.Header.Position != position {
		return false
	}
	t.fence, t.known = loaded.Fence(), true
	return true
}

func (t *fenceTracker) before(position lockstep.Position, term lockstep.Term) {
	if !t.known && t.term != 0 && term > t.term {
		t.fence, t.known = batch.Fence{Term: t.term}, true
	}
	t.term = term
	for _, image := range t.dir.Images.List() {
		if !t.known && image.Position+1 == position {
			t.load(image.Position)
		}
	}
}

func (t *fenceTracker) judge(term lockstep.Term, b *batch.Batch) string {
	switch {
	case t.known && t.fence.Admit(term, b):
		return "passed"
	case t.known || b.Term != term:
		return "skipped"
	}
	return "unknown"
}
