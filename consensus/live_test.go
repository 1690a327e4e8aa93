package consensus

import (
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/consensus/core"
)

func TestAModuleWhoseLoopIsStuckIsNotLive(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLeader(t, slog.DiscardHandler) // its loop does not run
		require.True(t, l.Live())
		time.Sleep(core.CatchUpTime)
		require.False(t, l.Live())
	})
}
