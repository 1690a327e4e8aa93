package lookuptest

import (
	"log/slog"
	"runtime/pprof"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Log keeps the lines of a logger.
type Log struct {
	mu    sync.Mutex
	lines []string
}

// Logger writes to the log.
func (l *Log) Logger() *slog.Logger { return slog.New(slog.NewTextHandler(l, nil)) }

func (l *Log) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lines = append(l.lines, string(line))
	return len(line), nil
}

// Count is the number of lines that have all of the texts.
func (l *Log) Count(texts ...string) (n int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, line := range l.lines {
		if !slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(line, text) }) {
			n++
		}
	}
	return n
}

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
