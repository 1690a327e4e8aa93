//go:build long

package main

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/bench/internal/scenario"
)

// The scenario fails unless each watcher gets each set once, and the members count all their acks.
func TestWatchersConvergeAcrossKillsOfTheLeader(t *testing.T) {
	if testing.Short() {
		t.Skip("it starts processes")
	}
	t.Parallel()
	r, output := measure[scenario.WatchersResult](t, "watchers --watchers 100 --sets 1 --kills 1")
	t.Log(output)
	require.Contains(t, output, "the last of 100 watchers")
	for _, c := range []scenario.Convergence{r.Quiet, r.KillBefore, r.KillAfter} {
		require.Len(t, c.Times, 1)
		require.Positive(t, c.Max)
	}
}
