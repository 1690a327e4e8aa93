package faults

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestEveryFaultIsSurvivedInSimulation(t *testing.T) {
	verdict, err := Simulate(t, Options{Seed: 1, Duration: 50 * time.Second, Dir: t.TempDir()})
	require.NoError(t, err)
	require.Empty(t, verdict.Violations)
	var nodes, faults int
	_, err = fmt.Sscanf(verdict.Summary, "%d nodes, %d faults", &nodes, &faults)
	require.NoError(t, err)
	require.GreaterOrEqual(t, faults, len(Names()), "each comes once before any comes again")
}
