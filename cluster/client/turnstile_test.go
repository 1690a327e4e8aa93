package client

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
			stiles  turnstiles
			running sync.WaitGroup
			opened  atomic.Int64
		)
		start := time.Now()
		for range 10 * maxOpenings {
			running.Go(func() {
				assert.ErrorIs(t, stiles.pass(t.Context(), "frozen", func(func()) error {
					time.Sleep(time.Second)
					return os.ErrDeadlineExceeded
				}), os.ErrDeadlineExceeded)
			})
			running.Go(func() {
				assert.NoError(t, stiles.pass(t.Context(), "sound", func(func()) error {
					opened.Add(1)
					time.Sleep(time.Millisecond)
					return nil
				}))
			})
		}
		synctest.Wait()
		assert.EqualValues(t, maxOpenings, opened.Load())
		running.Wait()
		assert.EqualValues(t, 10*maxOpenings, opened.Load())
		assert.Equal(t, time.Second, time.Since(start))
		assert.Empty(t, stiles.all)
	})
}
