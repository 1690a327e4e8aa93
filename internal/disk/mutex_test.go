package disk

import (
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestSimulatedTimePassesWhileAMutexIsAwaited(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var m Mutex
		timeFor := func(lock, unlock func()) time.Duration {
			start := time.Now()
			var holders sync.WaitGroup
			for range 3 {
				holders.Go(func() {
					lock()
					defer unlock()
					time.Sleep(time.Second)
				})
			}
			holders.Wait()
			return time.Since(start)
		}
		require.Equal(t, 3*time.Second, timeFor(m.Lock, m.Unlock), "writers take turns")
		require.Equal(t, time.Second, timeFor(m.RLock, m.RUnlock), "readers share")

		m.RLock()
		require.False(t, m.TryLock())
		time.AfterFunc(time.Minute, m.RUnlock)
		require.Equal(t, time.Minute+3*time.Second, timeFor(m.Lock, m.Unlock), "writers wait for a reader")

		require.True(t, m.TryLock())
		time.AfterFunc(time.Minute, m.Unlock)
		require.Equal(t, time.Minute+time.Second, timeFor(m.RLock, m.RUnlock), "readers wait for a writer")
	})
}
