package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
)

const newClusterHelp = "Give the config of every member, or run it on each machine with that member's: first without --id, and then\n" +
	"with the id that it prints. The members' directories must hold no data. The new cluster is another incarnation:\n" +
	"the old members cannot join it, and their clients are told that history has changed.\n" +
	"Exit status: 0 if done, 3 if the source is damaged, 4 if declined with nothing changed, 1 for any other failure."

func restoreCommand() *cobra.Command {
	return newClusterCommand(cluster.Restore, &cobra.Command{
		Use:   "restore FILE|ARCHIVE",
		Short: "Make a new cluster from a backup or an archive",
		Long:  "Checks a backup, or what it needs of an archive, says what will be lost, asks, and makes data directories from it.\n" + newClusterHelp,
		Example: "  lockstep restore monday.backup --config node-1.yaml --config node-2.yaml --config node-3.yaml\n" +
			"  lockstep restore /mnt/archive --config node-1.yaml --until 2026-03-02T14:03:07Z\n" +
			"  lockstep restore monday.backup --config node-1.yaml --until 2026-03-02T14:30:00Z\n" +
			"  lockstep restore monday.backup --config node-2.yaml --until 2026-03-02T14:30:00Z --id 5c1e0b6a9d47f310",
	})
}

func recoverCommand() *cobra.Command {
	return newClusterCommand(cluster.Recover, &cobra.Command{
		Use:   "recover DIR",
		Short: "Make a new cluster from one survivor's data directory",
		Long: "For a cluster whose majority is lost for good. It keeps all that the survivor had, says what may be lost, and asks.\n" +
			"DIR is the directory of a stopped member or standby, or a copy of it. Nothing in it is changed.\n" + newClusterHelp,
		Example: "  mv node-3 survivor\n" +
			"  lockstep recover survivor --config node-1.yaml --config node-2.yaml --config node-3.yaml",
		ValidArgsFunction: cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs),
	})
}

func newClusterCommand(do func(context.Context, string, cluster.RestoreOptions) (cluster.RestoreReport, error), command *cobra.Command) *cobra.Command {
	command.Args = cobra.ExactArgs(1)
	flags := command.Flags()
	paths := flags.StringArray("config", nil, "a new member's config file; give one, or one for each member (required)")
	cobra.CheckErr(errors.Join(command.MarkFlagRequired("config"), command.MarkFlagFilename("config", "yaml", "yml")))
	to := flags.Uint64("to", 0, "the last `POSITION` to keep (default: the last that there is)")
	until := flags.String("until", "", "keep nothing after this cluster `TIME`: a date, which means its start in UTC, or RFC 3339 with a zone")
	id := flags.String("id", "", "the `ID` that was printed for the first member")
	asJSON := flags.Bool("json", false, "print JSON")
	confirm := confirmation(command)
	for _, name := range []string{"to", "until", "id"} {
		cobra.CheckErr(command.RegisterFlagCompletionFunc(name, cobra.NoFileCompletions))
	}
	command.RunE = func(command *cobra.Command, args []string) error {
		// An unset variable in a script must not pass for a flag that was left out.
		if (flags.Changed("to") && *to == 0) || (flags.Changed("until") && *until == "") {
			return errors.New("--to is 0, or --until is empty; give a value, or leave it out to keep everything")
		}
		options := cluster.RestoreOptions{To: client.Position(*to), Progress: byteProgress(command)}
		if err := parseTime("until", *until, &options.Until); err != nil {
			return err
		}
		if flags.Changed("id") && (options.ID.UnmarshalText([]byte(*id)) != nil || options.ID == 0) {
			return fmt.Errorf("--id is %q; give the 16 hex digits that were printed for the first member", *id)
		}
		for _, path := range *paths {
			config, err := cluster.LoadConfig(path)
			if err != nil {
				return err
			}
			options.Nodes = append(options.Nodes, config)
		}
		options.Confirm = func(r cluster.RestoreReport) error {
			if _, err := fmt.Fprint(command.ErrOrStderr(), describeLoss(r)); err != nil {
				return err
			}
			return confirm(fmt.Sprintf("Make members %v of cluster %+q from it?", r.Members, r.Cluster))
		}
		report, err := do(command.Context(), args[0], options)
		if err != nil {
			return asFinding(err)
		} else if *asJSON {
			return writeJSON(command.OutOrStdout(), report)
		}
		made, next := counted(len(options.Nodes), "directory"), "Start the nodes."
		if len(options.Nodes) < len(report.Members) {
			made = fmt.Sprint("the directory of member ", options.Nodes[0].ID)
			next = fmt.Sprintf("Run the same, with --id %016x, for each of members %v that has none yet. Then start them all.", report.ID, report.Members)
		}
		_, err = fmt.Fprintf(command.OutOrStdout(), "Made %s, up to %s.\n%s\n", made, describeEnd(report), next)
		return err
	}
	return command
}

func describeLoss(r cluster.RestoreReport) string {
	var text strings.Builder
	s := r.Source
	fmt.Fprintf(&text, "%sKept: everything up to %s.\n", describeSource(s), describeEnd(r))
	if r.Position > s.Committed {
		fmt.Fprintf(&text, "Of that, entries %d to %d, with %s, are not known to be committed. They may have been acknowledged, so they are applied.\n",
			s.Committed+1, r.Position, counted(r.Uncertain, "message"))
	}
	if r.Position < s.Last {
		fmt.Fprintf(&text, "Dropped: entries %d to %d, with %s.\n", r.Position+1, s.Last, counted(r.Dropped, "message"))
	}
	fmt.Fprintf(&text, "Lost: whatever the old cluster committed after position %d, even if it was acknowledged.\n", s.Last)
	for _, warning := range r.Warnings {
		fmt.Fprintf(&text, "Warning: %s\n", warning)
	}
	if r.Suspended {
		text.WriteString("The cluster was suspended there, and starts so; \"lockstep resume\" ends that.\n")
	}
	text.WriteString("If the new cluster is to take the old one's place, no old member may be running or be started again.\n")
	return text.String()
}
