package main

import (
	"fmt"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/cluster/client"
)

func streamCommand() *cobra.Command {
	list := &cobra.Command{
		Use:   "list",
		Short: "List the streams, with the range and the size of each",
		Long: "Shows what the leader keeps: the numbers and the times of the oldest and the newest event, and the size\n" +
			"before compression. Another member may keep more, or less. It is for admins.",
		Example: "  lockstep stream list --config demo/client.yaml",
	}
	command := &cobra.Command{Use: "stream", Short: "See the streams"}
	command.AddCommand(clientCommand(list, func(config client.Config) (any, string, error) {
		streams, err := client.ListStreams(list.Context(), config)
		return map[string]any{"streams": streams}, describeStreams(streams), err
	}))
	return command
}

func describeStreams(streams []lockstep.StreamInfo) string {
	if len(streams) == 0 {
		return "The service has published to no stream.\n"
	}
	rows, notes := []string{"STREAM\tFIRST\tLAST\tFROM\tTO\tSIZE"}, ""
	for _, s := range streams {
		first := fmt.Sprint(s.First)
		if s.First > s.Last {
			first = "trimmed"
		}
		rows = append(rows, fmt.Sprintf("%s\t%s\t%d\t%s\t%s\t%s", plainText(s.Name), first, s.Last, timeCell(s.FirstTime), timeCell(s.LastTime), humanize.IBytes(uint64(s.Bytes))))
		if s.Missing > 0 {
			notes = "The leader has yet to fetch some of these events, so sizes and times may fall short.\n"
		}
	}
	return columns(rows) + notes
}
