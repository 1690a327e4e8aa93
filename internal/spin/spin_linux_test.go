package spin

import (
	"bytes"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func loops() int {
	stacks := make([]byte, 1<<20)
	return bytes.Count(stacks[:runtime.Stack(stacks, true)], []byte("spin.Run("))
}

func TestUsersShareOneLoopWhichEndsWithTheLast(t *testing.T) {
	var shared Shared
	for range 2 {
		first, second := shared.Join(), shared.Join()
		require.Eventually(t, func() bool { return loops() == 1 }, time.Minute, time.Millisecond)
		first()
		assert.Equal(t, 1, loops())
		second()
		assert.Zero(t, loops())
	}
}

func TestATurnAllocatesNothing(t *testing.T) {
	p, err := newPoller()
	require.NoError(t, err)
	defer p.close()
	assert.Zero(t, testing.AllocsPerRun(1000, func() {
		if err := p.poll(); err != nil {
			t.Fatal(err)
		}
	}))
}

func TestTheLoopRestsOnlyIfLongYieldsTakeMostOfItsTime(t *testing.T) {
	rests := func(yielded, between time.Duration) bool {
		var c crowding
		now := time.Now()
		for range 1000 {
			if c.isCrowded(now, yielded) {
				return true
			}
			now = now.Add(yielded + between)
		}
		return false
	}
	assert.True(t, rests(3*time.Millisecond, 0), "a busy thread shares the core")
	assert.False(t, rests(3*time.Millisecond, 20*time.Millisecond), "there is a hiccup now and then")
	assert.False(t, rests(200*time.Microsecond, 0), "other nodes share the core, and yield it too")
}
