package consensus

import (
	"context"
	"log/slog"
	"sync/atomic"

	"github.com/lockstep-rsm/lockstep/consensus/core"
)

const maxQueuedLines = 1024

// logQueue writes the core's log lines on a goroutine of its own. The handler is the embedder's, and may block, and
// an error's line also syncs the mark file. Neither may hold up a message.
type logQueue struct {
	lines         chan core.Line
	dropped       atomic.Int64
	stop, stopped chan struct{}
}

func startLogQueue(logger *slog.Logger) *logQueue {
	q := &logQueue{lines: make(chan core.Line, maxQueuedLines), stop: make(chan struct{}), stopped: make(chan struct{})}
	go func() {
		defer close(q.stopped)
		for {
			select {
			case line := <-q.lines:
				logger.Log(context.Background(), line.Level, line.Message, line.Attrs...)
				if dropped := q.dropped.Swap(0); dropped > 0 {
					logger.Warn("some lines are missing from this log, since its handler was too slow", "count", dropped)
				}
			case <-q.stop:
				if len(q.lines) == 0 {
					return
				}
			}
		}
	}()
	return q
}

// add drops what there is no room for.
func (q *logQueue) add(lines []core.Line) {
	for _, line := range lines {
		select {
		case q.lines <- line:
		default:
			q.dropped.Add(1)
		}
	}
}

// close returns once every line has been written.
func (q *logQueue) close() {
	close(q.stop)
	<-q.stopped
}
