package testbed

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/lockstep-rsm/lockstep/cluster/client"
)

const (
	// pollInterval is long enough that asking does not disturb a measurement.
	pollInterval = 25 * time.Millisecond
	awaitTimeout = 2 * time.Minute
)

// Await polls the members until their status meets a condition.
func (c *Cluster) Await(what string, met func(client.ClusterStatus) bool) (client.ClusterStatus, error) {
	for deadline := time.Now().Add(awaitTimeout); ; {
		status, err := client.Status(c.ctx, c.clients)
		if err == nil && met(status) {
			return status, nil
		}
		if time.Now().After(deadline) {
			return status, fmt.Errorf("waited %v for %s; the members say %+v", awaitTimeout, what, status.Members)
		}
		select {
		case <-c.ctx.Done():
			return status, context.Cause(c.ctx)
		case <-time.After(pollInterval):
		}
	}
}

// Settle waits until there is a leader, and every member has applied what that leader had committed
// one poll earlier. That can be met under load.
func (c *Cluster) Settle() (client.ClusterStatus, error) {
	var committed client.Position
	return c.Await("every node to be ready and caught up", func(status client.ClusterStatus) bool {
		if status.Leader == 0 {
			return false
		}
		goal := committed
		committed = status.Members[status.Leader-1].CommitPosition
		return goal > 0 && !slices.ContainsFunc(status.Members, func(m client.MemberStatus) bool {
			return !m.Ready || m.AppliedPosition < goal
		})
	})
}

// Term is the highest that any member reports.
func Term(status client.ClusterStatus) (term int64) {
	for _, m := range status.Members {
		term = max(term, int64(m.Term))
	}
	return term
}
