package main

import (
	"crypto/rand"
	"fmt"

	"github.com/spf13/cobra"
	"go.yaml.in/yaml/v3"

	"github.com/lockstep-rsm/lockstep/cluster/auth"
	"github.com/lockstep-rsm/lockstep/internal/access"
	"github.com/lockstep-rsm/lockstep/internal/private"
)

func tokenCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "token",
		Short: "Make a token for a client",
		Long: "Writes a random token to a new file, which is the client's token_file. Prints the entry, with only\n" +
			"the token's hash, for the nodes' access rules.",
		Example: "  lockstep token --principal alice --out alice.token",
		Args:    cobra.NoArgs,
	}
	principal := requiredFlag(command, "principal", "the name that the service sees")
	path := requiredFlag(command, "out", "the file for the token")
	admin := command.Flags().Bool("admin", false, "the holder is an admin")
	command.RunE = func(command *cobra.Command, _ []string) error {
		if err := access.CheckName(*principal); err != nil {
			return fmt.Errorf("--principal: %w", err)
		}
		token := rand.Text() + rand.Text()
		if err := private.Create(*path, []byte(token+"\n")); err != nil {
			return err
		}
		encoder := yaml.NewEncoder(command.OutOrStdout())
		encoder.SetIndent(2)
		return encoder.Encode(auth.Access{Tokens: []auth.Token{{Principal: *principal, SHA256: access.HashToken(token), Admin: *admin}}})
	}
	return command
}
