package simulator

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/bench/internal/torture/faults"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
)

// The workers of this test crash at their first job.
func TestMain(m *testing.M) {
	if parent := testkit.ParentOf(workerRole); parent != nil {
		_ = parent.Receive(new(Job))
		panic("a node has gone wrong")
	}
	m.Run()
}

func TestACrashFailsOnlyItsSeedAndKeepsTheStacks(t *testing.T) {
	var workers Pool
	defer workers.Close()
	for seed := range uint64(2) {
		verdict, err := workers.Run(t.Context(), Job{Options: faults.Options{Seed: seed, Dir: t.TempDir()}})
		require.NoError(t, err)
		require.Len(t, verdict.Violations, 1)
		require.ErrorContains(t, verdict.Violations[0], "panic: a node has gone wrong")
		output, err := os.ReadFile(filepath.Join(verdict.Kept, "output"))
		require.NoError(t, err)
		require.Contains(t, string(output), "simulator.TestMain")
	}
}
