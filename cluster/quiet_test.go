package cluster_test

import (
	"context"
	"log/slog"
	"runtime/pprof"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
)

// liveAFullLife takes a cluster through all that a healthy one meets, and stops it.
func liveAFullLife(t *testing.T, configure func(*cluster.Config)) {
	r := startRig(t, rigOptions{configure: configure})
	r.leaveBehind()
	r.Heal()
	l := r.startLoad()
	r.Sync()
	r.Restart(r.Leader())
	l.advance()
	l.finish()
	r.snapshot()
	r.shutDown()
	r.Restart(r.Members()...)
	r.fill()
	r.Stop(r.Members()...)
}

// Not parallel: dragonboat has one logger for the process, so other tests' lines would show up here.
func TestAHealthyNodeLogsNoWarning(t *testing.T) {
	var lines testkit.Log
	synctest.Test(t, func(t *testing.T) {
		liveAFullLife(t, func(c *cluster.Config) { c.Logger = lines.Logger(slog.LevelWarn) })
	})
	require.Empty(t, lines.String())
}

func TestNoGoroutineOutlivesClose(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		// Goroutines inherit their creator's labels, which tells this test's from all others.
		pprof.Do(t.Context(), pprof.Labels("owner", t.Name()), func(context.Context) { liveAFullLife(t, nil) })
		// No time passes here, so a goroutine that only a timer would end is found too.
		synctest.Wait()
		var profile strings.Builder
		require.NoError(t, pprof.Lookup("goroutine").WriteTo(&profile, 1))
		for stack := range strings.SplitSeq(profile.String(), "\n\n") {
			// The test's sessions are still open.
			if !strings.Contains(stack, "/cluster/client.") {
				assert.NotContains(t, stack, `"owner":"`+t.Name())
			}
		}
	})
}
