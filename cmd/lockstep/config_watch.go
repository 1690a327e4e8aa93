package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/lockstep-rsm/lockstep/cluster/client"
)

// errAlreadyPrinted ends a command successfully when it has written its own output.
var errAlreadyPrinted = errors.New("all is shown")

// streamingCommand is clientCommand for one that writes as it goes, or before it fails.
func streamingCommand(command *cobra.Command, do func(config client.Config, asJSON bool) error) *cobra.Command {
	run := clientCommand(command, func(config client.Config) (any, string, error) {
		asJSON, err := command.Flags().GetBool("json")
		return nil, "", cmp.Or(err, do(config, asJSON), errAlreadyPrinted)
	}).RunE
	command.RunE = func(command *cobra.Command, args []string) error {
		if err := run(command, args); !errors.Is(err, errAlreadyPrinted) {
			return err
		}
		return nil
	}
	return command
}

func configWatchCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "watch [NAME...]",
		Short: "Print values, and then their changes",
		Long: "Prints the values named, or all, with those that they depend on; and then what changes, until it is\n" +
			"interrupted. A \"*\" at the end of a name stands for any rest. It may skip versions: \"config history\"\n" +
			"has every change. With --json, each line has all the values, and names those that have changed.",
		Example:           "  lockstep config watch --config demo/client.yaml 'band/*'\n  lockstep config watch --config demo/client.yaml --count 2 --json halt/DEMO",
		Args:              cobra.ArbitraryArgs,
		ValidArgsFunction: completeNames,
	}
	name := command.Flags().String("name", "", `what "config status" calls this watcher (default: the program and its process id)`)
	count := command.Flags().Uint("count", 0, "exit after this many updates, the first included (default: never)")
	cobra.CheckErr(errors.Join(command.RegisterFlagCompletionFunc("name", cobra.NoFileCompletions), command.RegisterFlagCompletionFunc("count", cobra.NoFileCompletions)))
	return streamingCommand(command, func(config client.Config, asJSON bool) error {
		ctx := command.Context()
		w, err := client.WatchConfig(ctx, config, client.WatchOptions{Name: *name}, command.Flags().Args()...)
		if err != nil {
			return err
		}
		defer w.Close()
		for shown := uint(0); *count == 0 || shown < *count; {
			update, err := w.Receive(ctx)
			switch {
			case ctx.Err() != nil && *count == 0:
				return nil
			case errors.Is(err, client.ErrUnavailable):
				fmt.Fprintln(command.ErrOrStderr(), "lockstep: still trying:", err)
				continue
			case err != nil:
				return err
			}
			if err := show(command.OutOrStdout(), asJSON, shownUpdate{update, shown == 0}); err != nil {
				return err
			}
			w.Ack()
			shown++
		}
		return nil
	})
}

type shownUpdate struct {
	client.ConfigUpdate
	first bool
}

func (u shownUpdate) String() string {
	var text strings.Builder
	fmt.Fprintf(&text, "version %d\n", u.Version)
	values := map[string]string{}
	for _, v := range u.Values {
		values[v.Name] = v.Text
	}
	for _, name := range u.Changed {
		if value, exists := values[name]; exists {
			fmt.Fprintf(&text, "  %s = %q\n", name, value)
		} else {
			fmt.Fprintf(&text, "  %s is deleted, or no longer depended on\n", name)
		}
	}
	for _, name := range u.Absent {
		if u.first {
			fmt.Fprintf(&text, "  %s is absent\n", name)
		}
	}
	return text.String()
}

func configStatusCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "status",
		Short: "Show which watcher has which version, and who has rejected one",
		Long: "Asks each member for its watchers. HAS is the last version that a watcher has acked. One that is\n" +
			"\"accepted\" is up to date on its member, even if values that it does not watch have changed since.\n" +
			"A watcher that has no connection is not listed. It is for admins.",
		Example: "  lockstep config status --config demo/admin.yaml\n  lockstep config status --config demo/admin.yaml --check --json",
	}
	view := command.Flags().Bool("view", false, "list the watchers of the view instead")
	check := command.Flags().Bool("check", false, "exit with 3 unless every member answers, and every watcher has accepted the latest version")
	return streamingCommand(command, func(config client.Config, asJSON bool) error {
		topic := client.ConfigTopic
		if *view {
			topic = client.ViewTopic
		}
		members, err := client.Watchers(command.Context(), config, topic)
		if err != nil {
			return err
		}
		report := watchReport{Members: members}
		if err := show(command.OutOrStdout(), asJSON, report); err != nil || !*check {
			return err
		}
		return report.check()
	})
}

type watchReport struct {
	Members []client.MemberWatchers `json:"members"`
}

func (r watchReport) latest() (version uint64) {
	for _, m := range r.Members {
		version = max(version, m.Version)
	}
	return version
}

func (r watchReport) check() error {
	unsettled := func(w client.WatcherStatus) bool { return w.Standing != client.WatcherAccepted }
	for _, m := range r.Members {
		switch {
		case m.Error != "":
			return finding{fmt.Errorf("member %d has not answered", m.Member)}
		case slices.ContainsFunc(m.Watchers, unsettled), len(m.Watchers) > 0 && m.Version < r.latest():
			return finding{fmt.Errorf("not every watcher on member %d has accepted version %d", m.Member, r.latest())}
		}
	}
	return nil
}

func (r watchReport) String() string {
	var text, notes strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	counts := map[string]int{}
	for _, m := range r.Members {
		if m.Error != "" {
			fmt.Fprintf(&notes, "Member %d has not answered, so its watchers are missing: %q.\n", m.Member, m.Error)
		} else if m.Version < r.latest() {
			fmt.Fprintf(&notes, "Member %d is still at version %d.\n", m.Member, m.Version)
		}
		for _, w := range m.Watchers {
			if len(counts) == 0 {
				fmt.Fprintln(table, "WATCHER\tPRINCIPAL\tADDRESS\tMEMBER\tWATCHES\tHAS\tSTATE")
			}
			counts[string(w.Standing)]++
			writeWatcher(table, m.Member, w)
		}
	}
	_ = table.Flush() // a Builder takes every write
	fmt.Fprintf(&text, "The latest version is %d. Watchers: %d accepted, %d pending, %d rejected.\n", r.latest(),
		counts[string(client.WatcherAccepted)], counts[string(client.WatcherPending)], counts[string(client.WatcherRejected)])
	return text.String() + notes.String()
}

// writeWatcher quotes what the watcher has chosen itself, so that it can neither act on a terminal nor pass for a column.
func writeWatcher(table io.Writer, member client.MemberID, w client.WatcherStatus) {
	var names []string
	for _, name := range w.Names {
		names = append(names, strconv.Quote(name))
	}
	if more := w.NameCount - len(names); more > 0 {
		names = append(names, fmt.Sprintf("and %d more", more))
	}
	state := string(w.Standing)
	switch {
	case w.Standing == client.WatcherRejected:
		state += fmt.Sprintf(" %d: %q", w.Rejected, w.Reason)
	case w.Retries > 0:
		state += fmt.Sprintf(" %d, pushed %d times", w.Pushed, w.Retries+1)
	}
	fmt.Fprintf(table, "%q\t%s\t%s\t%d\t%s\t%d\t%s\n", w.Name, cmp.Or(w.Principal, "-"), w.Address, member, strings.Join(names, " "), w.Version, state)
}
