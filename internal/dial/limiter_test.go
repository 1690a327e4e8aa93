package dial

import (
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestOpeningsQueueAndAFrozenNodeCostsOneTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var (
			limiter Limiter
			running sync.WaitGroup
			opened  atomic.Int64
		)
		start := time.Now()
		for range 10 * maxOpening {
			running.Go(func() {
				assert.ErrorIs(t, limiter.do(t.Context(), "frozen", func(func()) error {
					time.Sleep(time.Second)
					return os.ErrDeadlineExceeded
				}), os.ErrDeadlineExceeded)
			})
			running.Go(func() {
				assert.NoError(t, limiter.do(t.Context(), "sound", func(func()) error {
					opened.Add(1)
					time.Sleep(time.Millisecond)
					return nil
				}))
			})
		}
		synctest.Wait()
		assert.EqualValues(t, maxOpening, opened.Load())
		running.Wait()
		assert.EqualValues(t, 10*maxOpening, opened.Load())
		assert.Equal(t, time.Second, time.Since(start))
		assert.Empty(t, limiter.queues)
	})
}
