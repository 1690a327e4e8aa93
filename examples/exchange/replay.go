package main

import (
	"encoding/json"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/examples/exchange/engine"
)

func replayCommand() *cobra.Command {
	var options cluster.ReplayOptions
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "replay DIR",
		Short: "Run this build over a stopped node's data, and compare it with what was recorded",
		Long: "DIR is the data directory of a node that is not running, a copy of one, a backup or an archive. Nothing in it is changed.\n" +
			"The command fails if the output or an image differs, if the engine panics, and if nothing could be checked.",
		Example: "  exchange replay demo/node-1\n" +
			"  exchange replay backup --until 2026-03-02T14:30:00Z\n" +
			"  exchange replay backup --save-images replayed",
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			options.Dir = args[0]
			result, err := cluster.Replay(cmd.Context(), options, engine.New)
			if result.Service == nil {
				return err
			}
			if err == nil && result.Checked == result.From {
				err = errors.New("no output was checked")
			}
			if asJSON {
				return errors.Join(err, json.NewEncoder(cmd.OutOrStdout()).Encode(result))
			}
			_, printErr := fmt.Fprint(cmd.OutOrStdout(), result)
			return errors.Join(err, printErr)
		},
	}
	flags := cmd.Flags()
	flags.Uint64Var((*uint64)(&options.From), "from", 0, "start from the image at this `POSITION` (default: as early as the log allows)")
	flags.Uint64Var((*uint64)(&options.To), "to", 0, "stop after the entry at this `POSITION` (default: the last committed)")
	timeFlag(cmd, &options.Until, "until", "stop at this cluster `TIME`")
	flags.StringVar(&options.SaveImages, "save-images", "", "write this build's images to `DIR` where they differ")
	flags.StringVar(&options.Cluster, "cluster", "", "refuse DIR unless it is of the cluster with this `NAME`")
	flags.BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}
