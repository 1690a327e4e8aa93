package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/lockstep-rsm/lockstep/cluster/client"
)

// completionTimeout is how long a shell waits for the cluster's names.
const completionTimeout = 2 * time.Second

func configGetCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "get NAME",
		Short: "Print a value",
		Long: "The value reflects every change made before the command. It is in quotes if it would not show plainly;\n" +
			"--json has it as it is, with its version. If there is no such value, the exit status is 3.",
		Example:           "  lockstep config get --config demo/client.yaml band/DEMO",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: completeName,
	}
	return clientCommand(command, func(config client.Config) (any, string, error) {
		value, err := client.GetValue(command.Context(), config, command.Flags().Arg(0))
		if errors.Is(err, client.ErrNoValue) {
			err = finding{err}
		}
		return value, plainText(value.Text) + "\n", err
	})
}

func configListCommand() *cobra.Command {
	command := &cobra.Command{
		Use:               "list [PREFIX]",
		Short:             "List the values, and the limits in force",
		Example:           "  lockstep config list --config demo/client.yaml\n  lockstep config list --config demo/client.yaml band/",
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: completeName,
	}
	return clientCommand(command, func(config client.Config) (any, string, error) {
		values, err := client.ListValues(command.Context(), config, command.Flags().Arg(0))
		rows, unset := []string{"NAME\tVERSION\tVALUE\tDEPENDS ON"}, maps.Clone(values.Limits)
		for _, v := range values.Values {
			rows = append(rows, fmt.Sprintf("%s\t%d\t%s\t%s", plainText(v.Name), v.Version, plainText(v.Text), dependencies(v)))
			delete(unset, v.Name)
		}
		for _, name := range slices.Sorted(maps.Keys(unset)) {
			rows = append(rows, fmt.Sprintf("%s\tfile\t%d\t-", plainText(name), unset[name]))
		}
		return values, columns(rows), err
	})
}

func configHistoryCommand() *cobra.Command {
	command := &cobra.Command{
		Use:               "history [NAME]",
		Short:             "Show who changed what, and when",
		Long:              "Show the changes to one value, or to all, oldest first. The cluster keeps the last 1,000, within 1 MiB.",
		Example:           "  lockstep config history --config demo/client.yaml band/DEMO",
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: completeName,
	}
	return clientCommand(command, func(config client.Config) (any, string, error) {
		history, err := client.ValueHistory(command.Context(), config, command.Flags().Arg(0))
		rows := []string{"VERSION\tPOSITION\tTIME\tBY\tNAME\tCHANGE\tDEPENDS ON"}
		for _, c := range history.Changes {
			what := "set " + plainText(c.Text)
			if c.Deleted {
				what = "deleted"
			}
			rows = append(rows, fmt.Sprintf("%d\t%d\t%s\t%s\t%s\t%s\t%s", c.Version, c.Position, c.Time.Format("2006-01-02T15:04:05.000Z07:00"),
				plainText(cmp.Or(c.By, "-")), plainText(c.Name), what, dependencies(c.Value)))
		}
		text := columns(rows)
		if history.Trimmed > 0 {
			text += fmt.Sprintf("The changes up to version %d are no longer kept.\n", history.Trimmed)
		}
		return history, text, err
	})
}

func dependencies(v client.Value) string {
	return plainText(cmp.Or(strings.Join(v.DependsOn, ","), "-"))
}

// plainText quotes what would act on a terminal, break a table, go unseen, or pass for quoted.
func plainText(text string) string {
	if text == "" || text[0] == '"' || text != strings.TrimSpace(text) || strings.ContainsFunc(text, func(r rune) bool { return !strconv.IsPrint(r) }) {
		return strconv.Quote(text)
	}
	return text
}

// columns aligns rows whose cells are between tabs.
func columns(rows []string) string {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, strings.Join(rows, "\n"))
	_ = table.Flush() // a Builder never fails
	return text.String()
}

// completeName is for a command whose first argument alone is a name.
func completeName(command *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
	if len(args) > 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	return completeNames(command, args, prefix)
}

// completeNames asks the cluster, if --config has been given, and offers nothing if that fails.
func completeNames(command *cobra.Command, _ []string, prefix string) (names []string, _ cobra.ShellCompDirective) {
	config, err := client.LoadConfig(command.Flag("config").Value.String())
	if err != nil {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	ctx, cancel := context.WithTimeout(command.Context(), completionTimeout)
	defer cancel()
	values, _ := client.ListValues(ctx, config, prefix)
	for _, v := range values.Values {
		names = append(names, plainText(v.Name))
	}
	for name := range values.Limits {
		names = append(names, plainText(name))
	}
	slices.Sort(names)
	return slices.Compact(names), cobra.ShellCompDirectiveNoFileComp
}
