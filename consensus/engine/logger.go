package engine

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"

	"github.com/lni/dragonboat/v4/logger"
	"github.com/lni/dragonboat/v4/statemachine"
)

// logs is global because dragonboat's logger is: it is set once for the process, and its lines do
// not say which node they are from. They go to the logger of the node that started last.
var logs logRouter

type logRouter struct {
	install sync.Once
	mu      sync.RWMutex
	engines []*Engine
}

func (r *logRouter) attach(e *Engine) {
	r.install.Do(func() {
		// This panics if the embedder has set a factory for a use of its own. That one then stays.
		defer func() { _ = recover() }()
		logger.SetLoggerFactory(func(pkg string) logger.ILogger { return raftLogger{pkg} })
	})
	r.mu.Lock()
	defer r.mu.Unlock()
	r.engines = append(r.engines, e)
}

func (r *logRouter) detach(e *Engine) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.engines = slices.DeleteFunc(r.engines, func(other *Engine) bool { return other == e })
}

// logger is for a caller that holds mu, so that no line reaches the logger of a node that has closed.
func (r *logRouter) logger() *slog.Logger {
	if len(r.engines) == 0 {
		return slog.Default()
	}
	return r.engines[len(r.engines)-1].config.Logger
}

// raftLogger lowers each level, since dragonboat warns of every ordinary election.
type raftLogger struct{ pkg string }

func (l raftLogger) log(level slog.Level, format string, args []any) {
	logs.mu.RLock()
	defer logs.mu.RUnlock()
	if to := logs.logger(); to.Enabled(context.Background(), level) {
		to.Log(context.Background(), level, fmt.Sprintf(format, args...), "component", "dragonboat/"+l.pkg)
	}
}

func (raftLogger) SetLevel(logger.LogLevel)              {}
func (l raftLogger) Debugf(format string, args ...any)   { l.log(slog.LevelDebug-4, format, args) }
func (l raftLogger) Infof(format string, args ...any)    { l.log(slog.LevelDebug, format, args) }
func (l raftLogger) Warningf(format string, args ...any) { l.log(slog.LevelDebug, format, args) }

// Errorf also hears of each snapshot that the engine itself has put off or stopped, or sends itself, which is routine.
func (l raftLogger) Errorf(format string, args ...any) {
	level := slog.LevelWarn
	if format == "failed to send snapshot to %s" {
		level = slog.LevelDebug
	}
	for _, arg := range args {
		err, _ := arg.(error)
		_, diskFailed := errors.AsType[writeError](err)
		if !diskFailed && (errors.Is(err, errAborted) || errors.Is(err, statemachine.ErrSnapshotStopped)) {
			level = slog.LevelDebug
		}
	}
	l.log(level, format, args)
}

func (l raftLogger) Panicf(format string, args ...any) {
	l.log(slog.LevelError, format, args)
	panic(fmt.Sprintf(format, args...))
}
