package main

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// addGroup lists commands under one heading of the root's help.
func addGroup(root *cobra.Command, title string, commands ...*cobra.Command) {
	root.AddGroup(&cobra.Group{ID: title, Title: title})
	for _, command := range commands {
		command.GroupID = title
		explain(command)
	}
	root.AddCommand(commands...)
}

// explain gives a command, and those below it, what cobra leaves out: the summary above the long text, the usage
// beside a wrong argument, and no file names offered for a number. One that only has subcommands shows their
// examples, and fails on an unknown one.
func explain(command *cobra.Command) {
	var examples []string
	for _, below := range command.Commands() {
		explain(below)
		first, _, _ := strings.Cut(below.Example, "\n")
		examples = append(examples, first)
	}
	command.Example = cmp.Or(command.Example, strings.Join(examples, "\n"))
	command.Long = strings.TrimSpace(command.Short + ".\n\n" + command.Long)
	command.Flags().VisitAll(func(flag *pflag.Flag) {
		if _, has := command.GetFlagCompletionFunc(flag.Name); !has && !strings.HasPrefix(flag.Value.Type(), "string") && flag.NoOptDefVal == "" {
			cobra.CheckErr(command.RegisterFlagCompletionFunc(flag.Name, cobra.NoFileCompletions))
		}
	})
	if !command.Runnable() {
		command.Args = cobra.NoArgs
		command.RunE = func(command *cobra.Command, _ []string) error { return command.Help() }
	}
	if check := command.Args; check != nil {
		command.Args = func(command *cobra.Command, args []string) error { return withUsage(command, check(command, args)) }
	}
}

func withUsage(command *cobra.Command, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w\nusage: %s; see \"%s --help\"", err, command.UseLine(), command.CommandPath())
}
