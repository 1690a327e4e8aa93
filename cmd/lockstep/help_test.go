package main

import (
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEveryCommandHasHelpAndAnExample(t *testing.T) {
	t.Parallel()
	var visit func(*cobra.Command)
	visit = func(command *cobra.Command) {
		path := strings.Fields(command.CommandPath())[1:]
		help, err := execute(t, append(path, "--help")...)
		require.NoError(t, err)
		assert.Regexp(t, "^"+regexp.QuoteMeta(command.Short), help)
		assert.Contains(t, command.Example, command.CommandPath())
		for _, below := range command.Commands() {
			visit(below)
		}
	}
	for _, command := range rootCommand().Commands() {
		visit(command)
	}
}

func TestAWrongArgumentFailsWithTheUsage(t *testing.T) {
	t.Parallel()
	for args, usage := range map[string]string{
		"member delete 4":   "lockstep member",
		"config put a b":    "lockstep config",
		"config set a":      "lockstep config set NAME VALUE",
		"member add":        "lockstep member add ID",
		"status --conifg c": "lockstep status",
	} {
		_, err := execute(t, strings.Fields(args)...)
		assert.ErrorContains(t, err, "usage: "+usage, args)
	}
}
