package main

import (
	"bufio"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/lockstep-rsm/lockstep/cluster/client"
)

// confirmation gives a command --yes. The function that it returns asks a question, unless that flag is set.
// It asks on the error stream, so that --json stays clean.
func confirmation(command *cobra.Command) (confirm func(question string) error) {
	yes := command.Flags().Bool("yes", false, "do not ask")
	return func(question string) error {
		if *yes {
			return nil
		}
		fmt.Fprint(command.ErrOrStderr(), question, " [y/N] ")
		answer, err := bufio.NewReader(command.InOrStdin()).ReadString('\n')
		if err != nil { // no input is no, and has not ended the question's line
			fmt.Fprintln(command.ErrOrStderr())
		}
		answer = strings.ToLower(strings.TrimSpace(answer))
		if answer != "y" && answer != "yes" {
			return fmt.Errorf("%w: nothing was changed; answer y, or give --yes", client.ErrDeclined)
		}
		return nil
	}
}
