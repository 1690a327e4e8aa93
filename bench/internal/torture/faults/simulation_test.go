package faults

import (
	"cmp"
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/bench/internal/torture/check"
	"github.com/lockstep-rsm/lockstep/bench/internal/torture/history"
	"github.com/lockstep-rsm/lockstep/bench/internal/torture/workload"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
)

func TestEveryFaultIsSurvivedInSimulation(t *testing.T) {
	verdict, err := Simulate(t, Options{Seed: 1, Duration: time.Second, leastFaults: len(Names()), Dir: t.TempDir()})
	require.NoError(t, err)
	require.Empty(t, verdict.Violations)
	var nodes, faults int
	_, err = fmt.Sscanf(verdict.Summary, "%d nodes, %d faults", &nodes, &faults)
	require.NoError(t, err)
	require.GreaterOrEqual(t, faults, len(Names()), "each comes once before any comes again")
}

func TestAStallThatNoFaultAccountsForFailsTheRun(t *testing.T) {
	stall := fault{name: "stall", lone: true, run: func(s *stage) {
		s.note("")
		// Messages still arrive, so there are events to wait for.
		defer s.network.Impose(testkit.Rule{Match: testkit.Between(s.members, clients), Hold: true})()
		s.wait(8*time.Second, 8*time.Second)
	}}
	verdict, err := simulate(t, Options{Seed: 1, Duration: time.Second, Dir: t.TempDir()}, []fault{stall})
	require.NoError(t, err)
	require.Len(t, verdict.Violations, 1)
	require.Equal(t, "served", verdict.Violations[0].Check)

	kept := history.New()
	require.NoError(t, kept.Load(filepath.Join(verdict.Kept, "history")))
	var stalled []string
	for _, w := range history.Of[workload.Waited](kept) {
		if time.Duration(w.To-w.From) > check.ServedWithin {
			stalled = append(stalled, cmp.Or(w.For, "an event"))
		}
	}
	require.Subset(t, stalled, []string{"a call", "a query", "an event"})
}
