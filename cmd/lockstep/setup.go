package main

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/spf13/cobra"

	"github.com/lockstep-rsm/lockstep/cluster"
)

func initCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "init",
		Short: "Make a new cluster on this machine",
		Long: "Writes a config for each node and one for clients, on free loopback ports, and formats the\n" +
			"nodes' data directories. It overwrites nothing.",
		Example: "  lockstep init --dir demo --nodes 3",
		Args:    cobra.NoArgs,
	}
	dir := requiredFlag(command, "dir", "directory for the configs and the data")
	nodes := command.Flags().Int("nodes", 3, "number of nodes")
	secure := command.Flags().Bool("tls", false, "also make certificates and an admin's config, and turn on TLS and authentication")
	command.RunE = func(command *cobra.Command, _ []string) error {
		if *dir == "" {
			return errors.New("--dir is empty")
		}
		initialize := cluster.Init
		if *secure {
			initialize = cluster.InitTLS
		}
		layout, err := initialize(*dir, *nodes)
		if err != nil {
			return err
		}
		_, err = fmt.Fprintf(command.OutOrStdout(), "Start one node with each of:\n  %s\nClients use:\n  %s\n",
			strings.Join(layout.Nodes, "\n  "), layout.Client)
		if err == nil && *secure {
			_, err = fmt.Fprintf(command.OutOrStdout(), "Admins use:\n  %s\n", layout.Admin)
		}
		if err == nil {
			_, err = fmt.Fprintf(command.OutOrStdout(), "Running nodes show their status at:\n  %s\n", strings.Join(layout.Pages, "\n  "))
		}
		return err
	}
	return command
}

func formatCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "format",
		Short: "Prepare one node's data directory for a new cluster",
		Long: "Run it once on each machine, before the cluster first starts. It refuses a directory that is\n" +
			"formatted. A node takes no part until a majority of the other members has met it, so start\n" +
			"them all the first time. It cannot bring back a member that has lost its disk: the others\n" +
			"remember the old directory, and refuse the new one. For that, and for new members, see \"lockstep member\".",
		Example: "  lockstep format --config node-1.yaml",
		Args:    cobra.NoArgs,
	}
	path := configFlag(command, "node")
	ifEmpty := command.Flags().Bool("if-empty", false, "succeed, and change nothing, if the directory is formatted already")
	command.RunE = func(command *cobra.Command, _ []string) error {
		config, err := cluster.LoadConfig(*path)
		if err != nil {
			return err
		}
		if err := cluster.Format(command.Context(), config); *ifEmpty && errors.Is(err, fs.ErrExist) {
			_, err = fmt.Fprintln(command.OutOrStdout(), config.Dir, "is formatted already")
			return err
		} else if err != nil {
			return err
		}
		_, err = fmt.Fprintln(command.OutOrStdout(), "Formatted", config.Dir)
		return err
	}
	return command
}
