package cluster_test

import (
	"bytes"
	"context"
	"log/slog"
	"runtime/pprof"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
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

type lockedBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

// Not parallel: dragonboat has one logger for the process, so other tests' lines would show up here.
func TestAHealthyNodeLogsNoWarning(t *testing.T) {
	var lines lockedBuffer
	logger := slog.New(slog.NewTextHandler(&lines, &slog.HandlerOptions{Level: slog.LevelWarn}))
	liveAFullLife(t, func(c *cluster.Config) { c.Logger = logger })
	require.Empty(t, lines.text.String())
}

func TestNoGoroutineOutlivesClose(t *testing.T) {
	t.Parallel()
	// Goroutines inherit their creator's labels, which tells this test's from all others.
	pprof.Do(t.Context(), pprof.Labels("owner", t.Name()), func(context.Context) {
		t.Run("life", func(t *testing.T) { liveAFullLife(t, nil) })
	})
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		var profile strings.Builder
		require.NoError(c, pprof.Lookup("goroutine").WriteTo(&profile, 1))
		for stack := range strings.SplitSeq(profile.String(), "\n\n") {
			assert.NotContains(c, stack, `"owner":"`+t.Name())
		}
	}, 20*time.Second, 10*time.Millisecond)
}
