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

func TestAModuleWhoseLogHangsIsNotLive(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLeader(t, slog.DiscardHandler)
		var disks core.Disks
		l.config.Disks = func() core.Disks { return disks }
		liveAfterSweeps := func() bool {
			for range 2 * core.CatchUpTime / core.SweepInterval {
				time.Sleep(core.SweepInterval)
				l.wake(nil, true)
			}
			return l.Live()
		}
		require.True(t, liveAfterSweeps())
		disks.Log.Begun++
		require.False(t, liveAfterSweeps())
		disks.Log.Ended++
		require.True(t, liveAfterSweeps())
	})
}
