package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

func waitCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "wait",
		Short:   "Wait until there is a leader, and every member is up and has caught up",
		Long:    "It is for scripts that restart one member after another. A member that is invited, or being replaced, is waited for.",
		Example: "  lockstep wait --config demo/client.yaml --timeout 10m",
	}
	timeout := command.Flags().Duration("timeout", time.Minute, "how long to wait")
	return clientCommand(command, func(config client.Config) (any, string, error) {
		for deadline := time.Now().Add(*timeout); ; {
			status, err := client.Status(command.Context(), config)
			if err == nil {
				err = notReady(status)
			}
			if err == nil {
				err = notJoined(command.Context(), config)
			}
			if err == nil || exitStatus(err) != exitUnavailable {
				return status, "Every member is ready.\n", err
			} else if time.Now().After(deadline) {
				return nil, "", fmt.Errorf("after %v: %w", *timeout, err)
			}
			select {
			case <-time.After(pollInterval):
			case <-command.Context().Done():
				return nil, "", context.Cause(command.Context())
			}
		}
	})
}

func notReady(status client.ClusterStatus) error {
	if i := slices.IndexFunc(status.Members, func(m client.MemberStatus) bool { return m.Role == client.Unreachable }); i >= 0 {
		return fmt.Errorf("%w: member %d does not answer", client.ErrUnavailable, status.Members[i].ID)
	}
	if status.Leader == 0 {
		return fmt.Errorf("%w: there is no leader", client.ErrUnavailable)
	}
	for _, m := range status.Members {
		switch {
		case m.Ready:
		case m.ID == status.Leader && m.SuspendedFor != "":
			return fmt.Errorf("%w: the cluster is suspended: %s", client.ErrUnavailable, wire.Printable(m.SuspendedFor))
		default:
			return fmt.Errorf("%w: member %d %s", client.ErrUnavailable, m.ID, wire.Printable(cmp.Or(m.Problem, "has not caught up")))
		}
	}
	return nil
}

// notJoined finds those whose vote is missing though no status shows it.
func notJoined(ctx context.Context, config client.Config) error {
	members, err := client.Members(ctx, config)
	for _, m := range members.Members {
		if m.Invited || m.Standing == client.StandingJoining {
			return fmt.Errorf("%w: member %d has yet to join; see \"lockstep member list\"", client.ErrUnavailable, m.ID)
		}
	}
	return err
}
