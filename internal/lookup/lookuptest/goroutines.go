package lookuptest

import (
	"runtime/pprof"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// AwaitNoGoroutine waits until no goroutine's stack has any of the texts.
func AwaitNoGoroutine(t testing.TB, texts ...string) {
	t.Helper()
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		var stacks strings.Builder
		assert.NoError(t, pprof.Lookup("goroutine").WriteTo(&stacks, 1))
		for _, text := range texts {
			assert.NotContains(t, stacks.String(), text)
		}
	}, time.Minute, 5*time.Millisecond)
}
