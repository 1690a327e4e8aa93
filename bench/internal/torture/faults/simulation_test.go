package faults

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestEveryFaultIsSurvivedInSimulation(t *testing.T) {
	const perSeed = 8
	names := Names()
	for first := 0; first < len(names); first += perSeed {
		o := Options{Seed: uint64(first), Duration: 6 * time.Second, Dir: t.TempDir(), Faults: names[first:min(first+perSeed, len(names))]}
		verdict, err := Simulate(t, o)
		require.NoError(t, err)
		require.Empty(t, verdict.Violations, "seed %d with %v", o.Seed, o.Faults)
		t.Log(verdict.Simulated, verdict.Summary)
	}
}
