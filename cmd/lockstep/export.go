package main

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/archive"
	"github.com/lockstep-rsm/lockstep/internal/datadir"
	"github.com/lockstep-rsm/lockstep/internal/environment"
)

var endOfTime = time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)

// export is one run of the command.
type export struct {
	config   client.Config
	stream   string
	from, to time.Time
	// after, unless zero, stands in for from.
	after client.Cursor
	text  bool
	// source is a backup or an archive, or empty for the running cluster.
	source string
}

// exported is one line of the output. It has one of the last two fields.
type exported struct {
	Cursor  client.Cursor   `json:"cursor"`
	Time    time.Time       `json:"time"`
	Entry   client.Position `json:"entry"`
	Index   uint32          `json:"index"`
	Last    bool            `json:"last"`
	Payload *[]byte         `json:"payload,omitempty"`
	Text    *string         `json:"text,omitempty"`
}

func exportCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "export [BACKUP|ARCHIVE]",
		Short: "Write a stream's events between two times, as JSON lines",
		Long: "Writes each event whose cluster time is at or after --from and before --to, with its payload in\n" +
			"base64. It writes all of them or fails: it never skips events that have been trimmed. A time is a\n" +
			"date, which means its start in UTC, or is in RFC 3339 with a zone.\n" +
			"It asks the running cluster, unless it is given a backup or an archive. That needs no --config, but must be of the\n" +
			"cluster that one names.",
		Example: "  lockstep export --config demo/client.yaml --stream dropcopy --from 2026-03-02 --to 2026-03-02T16:00:00-05:00 > fills.jsonl\n" +
			"  lockstep export /mnt/archive --stream dropcopy --from 2026-02-01 --to 2026-03-01 > february.jsonl",
		Args: cobra.MaximumNArgs(1),
	}
	var e export
	flags := command.Flags()
	path, stream := configFlag(command, "client"), requiredFlag(command, "stream", "the stream's name")
	from := flags.String("from", "", "the first `TIME` (default: the stream's start)")
	to := flags.String("to", "", "the `TIME` to stop before (default: the stream's present end)")
	after := flags.String("after", "", "start after this `CURSOR`, instead of at a time")
	flags.BoolVar(&e.text, "text", false, `write a payload that is UTF-8 as "text", instead of as "payload"`)
	command.MarkFlagsMutuallyExclusive("from", "after")
	command.RunE = func(command *cobra.Command, args []string) (err error) {
		e.stream, e.to = *stream, endOfTime
		err = cmp.Or(parseTime("from", *from, &e.from), parseTime("to", *to, &e.to))
		if err == nil && *after != "" {
			err = e.after.UnmarshalText([]byte(*after))
		}
		if err != nil {
			return err
		}
		if !e.from.Before(e.to) {
			return errors.New("--from must be before --to, which is not itself included")
		}
		if len(args) > 0 && args[0] == "" {
			return errors.New("the backup's or the archive's name is empty")
		} else if len(args) > 0 {
			e.source = args[0]
		}
		if e.source == "" || *path != "" {
			if e.config, err = client.LoadConfig(*path); err != nil {
				return err
			}
		}
		e.config.ReconnectTimeout = cmp.Or(e.config.ReconnectTimeout, leaderTimeout)
		var count int
		if e.source == "" {
			count, err = e.run(command.Context(), command.OutOrStdout())
		} else {
			count, err = e.read(command)
		}
		if trimmed, ok := errors.AsType[*client.TrimmedError](err); ok {
			return fmt.Errorf("after %s: %w; --after %v exports what is left", counted(count, "event"), err, trimmed.Oldest)
		} else if gap, ok := errors.AsType[*datadir.GapError](err); ok {
			return fmt.Errorf("after %s: %w; --after %v exports what is left", counted(count, "event"), err, gap.Oldest)
		} else if errors.Is(err, datadir.ErrNoStream) && e.source != "" {
			return fmt.Errorf("%w as %q in %s: nothing had been published to it", err, e.stream, archive.ParseLocation(e.source))
		} else if errors.Is(err, datadir.ErrNoStream) {
			return fmt.Errorf("%w as %q: nothing has been published to it; see \"lockstep stream list\"", err, e.stream)
		} else if err != nil {
			return asFinding(fmt.Errorf("after %s: %w", counted(count, "event"), err))
		}
		_, err = fmt.Fprintf(command.ErrOrStderr(), "Exported %s of stream %q.\n", counted(count, "event"), e.stream)
		return err
	}
	return command
}

// parseTime leaves into alone if there is no text.
func parseTime(flag, text string, into *time.Time) (err error) {
	if text == "" {
		return nil
	}
	layout := time.RFC3339
	if len(text) == len(time.DateOnly) {
		layout = time.DateOnly
	}
	if *into, err = time.Parse(layout, text); err != nil {
		return fmt.Errorf("--%s: %q is not a time such as 2026-03-02, 2026-03-02T14:30:00Z or 2026-03-02T09:30:00-05:00", flag, text)
	}
	return nil
}

func (e export) run(ctx context.Context, out io.Writer) (count int, err error) {
	reader, err := client.NewReader(e.config)
	if err != nil {
		return 0, err
	}
	defer reader.Close()
	if last, err := reader.CursorAt(ctx, e.stream, endOfTime); err != nil {
		return 0, err
	} else if last.Number == 0 {
		return 0, datadir.ErrNoStream
	}
	at := e.after
	if !e.from.IsZero() {
		if at, err = reader.CursorAt(ctx, e.stream, e.from); err != nil {
			return 0, err
		}
	}
	end, err := reader.CursorAt(ctx, e.stream, e.to)
	if err != nil {
		return 0, err
	}
	events, err := client.Subscribe(ctx, e.config, e.stream, at)
	if err != nil {
		return 0, err
	}
	defer events.Close()
	buffered := bufio.NewWriter(out)
	lines := json.NewEncoder(buffered)
	for ; at.Number < end.Number && err == nil; count++ {
		var event client.Event
		if event, err = events.Receive(ctx); err != nil {
			break
		}
		at = event.Cursor
		// A start in the future was located at the stream's end, and earlier events have come since.
		if event.Time.Before(e.from) {
			count--
			continue
		}
		err = lines.Encode(e.line(event))
	}
	return count, errors.Join(err, buffered.Flush())
}

// read is run for a backup or an archive.
func (e export) read(command *cobra.Command) (count int, _ error) {
	buffered := bufio.NewWriter(command.OutOrStdout())
	lines := json.NewEncoder(buffered)
	stored := datadir.Export{
		Cluster: e.config.Cluster, Stream: e.stream, From: e.from, After: e.after,
		Warn: func(text string) { command.PrintErrln("warning:", text) },
		Emit: func(event client.Event) error {
			count++
			return lines.Encode(e.line(event))
		},
	}
	if !e.to.Equal(endOfTime) {
		stored.To = e.to
	}
	err := stored.Run(command.Context(), environment.From(command.Context()).FS, e.source)
	return count, errors.Join(err, buffered.Flush())
}

func (e export) line(event client.Event) exported {
	line := exported{Cursor: event.Cursor, Time: event.Time, Entry: event.Cause.Entry, Index: event.Cause.Index, Last: event.Last}
	if e.text && utf8.Valid(event.Payload) {
		line.Text = new(string(event.Payload))
	} else {
		line.Payload = &event.Payload
	}
	return line
}
