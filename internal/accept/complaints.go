package accept

import (
	"context"
	"log/slog"
	"sync"
	"time"
)

const warningInterval = 10 * time.Second

// ThrottledLog keeps strangers from flooding a log. The zero value is ready.
type ThrottledLog struct {
	mu   sync.Mutex
	last map[string]time.Time
}

// Log writes a warning, or a debug line if the same message was a warning a moment ago. Messages must
// come from a small set.
func (c *ThrottledLog) Log(logger *slog.Logger, message string, args ...any) {
	level := slog.LevelDebug
	c.mu.Lock()
	if c.last == nil {
		c.last = map[string]time.Time{}
	}
	if last, said := c.last[message]; !said || time.Since(last) >= warningInterval {
		level, c.last[message] = slog.LevelWarn, time.Now()
	}
	c.mu.Unlock()
	logger.Log(context.Background(), level, message, args...)
}
