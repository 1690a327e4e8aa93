package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/lockstep-rsm/lockstep/cluster/client"
)

const pollInterval = 20 * time.Millisecond

func snapshotCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "snapshot",
		Short: "Have every member write an image at one position, or read images",
		Long: "Waits for the leader's image, and then for those of the other reachable members, and shows\n" +
			"their digests. It fails if a member could not write its image, or if the images differ.\n" +
			"If the cluster authenticates its clients, the config must be an admin's.",
		Example: "  lockstep snapshot --config demo/client.yaml",
	}
	command.AddCommand(imageInspectCommand(), imageVerifyCommand(), imageDiffCommand())
	wait := command.Flags().Duration("wait", time.Minute, "how long to wait for the other members")
	return clientCommand(command, func(config client.Config) (any, string, error) {
		position, err := client.Snapshot(command.Context(), config)
		if err != nil {
			return nil, "", err
		}
		status, err := awaitImages(command.Context(), config, position, *wait)
		result := struct {
			Position client.Position `json:"position"`
			client.ClusterStatus
		}{position, status}
		return result, fmt.Sprintf("Snapshot at position %d.\n%s", position, statusTable(status)), err
	})
}

func awaitImages(ctx context.Context, config client.Config, position client.Position, wait time.Duration) (client.ClusterStatus, error) {
	for deadline := time.Now().Add(wait); ; time.Sleep(pollInterval) {
		status, err := client.Status(ctx, config)
		if err != nil {
			return status, err
		}
		late := slices.IndexFunc(status.Members, func(m client.MemberStatus) bool {
			return m.Role != client.Unreachable && m.ImagePosition < position
		})
		if late < 0 {
			return status, compareImages(status)
		}
		if m := status.Members[late]; m.AppliedPosition > position || time.Now().After(deadline) {
			return status, fmt.Errorf("member %d has applied position %d, and has no image at %d; see its log", m.ID, m.AppliedPosition, position)
		}
	}
}

func compareImages(status client.ClusterStatus) error {
	for i, a := range status.Members {
		for _, b := range status.Members[:i] {
			if a.ImagePosition == b.ImagePosition && a.ImageDigest != b.ImageDigest {
				return fmt.Errorf("the images of members %d and %d at position %d differ: the service, or its snapshot, is not deterministic",
					b.ID, a.ID, a.ImagePosition)
			}
		}
	}
	return nil
}
