package scenario

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/lockstep-rsm/lockstep/bench/internal/load"
	"github.com/lockstep-rsm/lockstep/bench/internal/testbed"
	"github.com/lockstep-rsm/lockstep/cluster/client"
)

// SessionsResult is what idle sessions add to each node's resident memory.
type SessionsResult struct {
	Conditions
	Sessions int `json:"sessions"`
	// BytesPerSession is the highest of any node's figures.
	BytesPerSession int64         `json:"bytes_per_idle_session"`
	Nodes           []SessionCost `json:"nodes"`
}

// SessionCost is one node's growth for each session, from a node with none that had freed its garbage.
type SessionCost struct {
	Role client.Role `json:"role"`
	// Resident is as the system sees it, garbage included. Collected is after a forced collection.
	Resident  int64 `json:"resident_bytes_per_session"`
	Collected int64 `json:"collected_bytes_per_session"`
}

// Sessions opens sessions, has each exchange a message so that its buffers exist, and leaves them idle.
func Sessions(ctx context.Context, s Setting, sessions int, idle time.Duration) (SessionsResult, error) {
	r := SessionsResult{Conditions: s.conditions(), Sessions: sessions}
	err := s.withCluster(ctx, testbed.Config{}, func(bed *testbed.Cluster) error {
		ctx := bed.Context()
		empty, err := memory(bed, (*testbed.Process).FreeMemory)
		if err != nil {
			return err
		}
		sources, err := load.Dial(ctx, bed.ClientConfig(), sessions, s.Workload.Generator)
		if err != nil {
			return err
		}
		defer load.Abandon(sources)
		if err := load.Ping(ctx, sources, 1); err != nil {
			return err
		}
		fmt.Fprintf(s.Progress, "%d sessions are open\n", sessions)
		select {
		case <-time.After(idle):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		resident, residentErr := memory(bed, (*testbed.Process).Usage)
		collected, collectedErr := memory(bed, (*testbed.Process).FreeMemory)
		status, err := bed.Settle()
		// A session that had ended would have cost nothing, so each must show that it is still open.
		if err = errors.Join(residentErr, collectedErr, err, load.Ping(ctx, sources, 2)); err != nil {
			return err
		}
		for i, m := range status.Members {
			cost := SessionCost{Role: m.Role, Resident: (resident[i] - empty[i]) / int64(sessions), Collected: (collected[i] - empty[i]) / int64(sessions)}
			r.Nodes, r.BytesPerSession = append(r.Nodes, cost), max(r.BytesPerSession, cost.Resident, cost.Collected)
		}
		return nil
	})
	return r, err
}

func memory(bed *testbed.Cluster, ask func(*testbed.Process) (testbed.Usage, error)) (bytes []int64, _ error) {
	for _, p := range bed.Processes() {
		usage, err := ask(p)
		if err != nil {
			return nil, err
		}
		bytes = append(bytes, usage.Memory)
	}
	return bytes, nil
}

func (r SessionsResult) String() string {
	var text strings.Builder
	fmt.Fprintf(&text, "%sResident memory for each of %d idle sessions:\n", r.heading(), r.Sessions)
	for i, node := range r.Nodes {
		fmt.Fprintf(&text, "  node %d (%s): %.1f KB, or %.1f KB after a collection\n", i+1, node.Role, float64(node.Resident)/1000, float64(node.Collected)/1000)
	}
	return text.String()
}
