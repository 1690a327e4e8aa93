package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
)

func quarantineCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "quarantine",
		Short: "Have stopped members skip the message, timer or other call that made their service panic",
		Long: "Run it for every member that has stopped at the panic, on that member's machine, and start them again.\n" +
			"It shows the call of the hook and what skipping it does, and asks. A session whose message is skipped is closed.\n" +
			"It refuses if a member that it can reach has applied the entry, or if a given member's files show that one had.",
		Example: "  lockstep quarantine --config node-1.yaml --config node-2.yaml --config node-3.yaml --reason \"zero lot size\"",
		Args:    cobra.NoArgs,
	}
	var request cluster.QuarantineRequest
	flags := command.Flags()
	paths := flags.StringArray("config", nil, "a stopped node's config file; may be repeated (required)")
	cobra.CheckErr(command.MarkFlagRequired("config"))
	clients := flags.String("client", "", "a client config file with which to ask the other members, if they need credentials")
	flags.StringVar(&request.Reason, "reason", "", "why, for the record")
	confirm := confirmation(command)
	command.RunE = func(command *cobra.Command, _ []string) (err error) {
		for _, path := range *paths {
			config, err := cluster.LoadConfig(path)
			if err != nil {
				return err
			}
			request.Nodes = append(request.Nodes, config)
		}
		if *clients != "" {
			if request.Client, err = client.LoadConfig(*clients); err != nil {
				return err
			}
		}
		out := command.OutOrStdout()
		request.Confirm = func(p cluster.Poison) error {
			fmt.Fprintf(out, "%s, at position %d, made the service panic: %q\n", capitalized(p.Call()), p.Position, p.Panic)
			return confirm(p.Effect() + " Skip it for good?")
		}
		if _, err := cluster.Quarantine(command.Context(), request); err != nil {
			return err
		}
		_, err = fmt.Fprintf(out, "Quarantined on %d of %d members. Do the same on any others, and start them all.\n",
			len(request.Nodes), max(len(request.Nodes[0].Members), 1))
		return err
	}
	return command
}

// capitalized is for text that starts with an ASCII letter.
func capitalized(text string) string { return strings.ToUpper(text[:1]) + text[1:] }
