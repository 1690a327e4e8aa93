package control

import (
	"context"
	"log/slog"
	"math"

	"github.com/lockstep-rsm/lockstep"
)

// Observer takes the service's log lines, and says which entries this node is to report on. Only the agent calls it.
type Observer interface {
	// Duty is asked before the first batch of each term that an instance of the service applies.
	Duty(lockstep.Term) Duty
	// LoggerTaken comes when an instance first asks for its logger.
	LoggerTaken()
	// Level is the lowest that is written.
	Level() slog.Level
	// Log takes a line that shares no memory with the service.
	Log(context.Context, Line)
}

// Duty is what a node reports of one term's entries. Every replica runs their hooks, and at most one has the duty.
type Duty struct {
	// Counts is for counters and histograms.
	Counts bool
	// Logs is for the lines of the calls that come after Logged.
	Logs   bool
	Logged lockstep.CallPosition
}

// Line is one that the service has logged.
type Line struct {
	Record slog.Record
	// Call is zero for a hook that only this node runs.
	Call lockstep.CallPosition
	// Bytes is about how much memory it takes.
	Bytes int
}

// NoLevel is above every level.
const NoLevel slog.Level = math.MaxInt

// LowestLevel asks a handler from which level on it takes lines.
func LowestLevel(h slog.Handler) slog.Level {
	const beyond = 16 // there is room for levels of the user's own
	for level := slog.LevelDebug - beyond; level <= slog.LevelError+beyond; level++ {
		if h.Enabled(context.Background(), level) {
			return level
		}
	}
	return NoLevel
}

// LogAll returns the Observer of an agent outside a node, which writes every line at once. A nil logger gets none.
func LogAll(logger *slog.Logger) Observer {
	if logger == nil {
		return logAll{slog.DiscardHandler, NoLevel}
	}
	return logAll{logger.Handler(), LowestLevel(logger.Handler())}
}

type logAll struct {
	handler slog.Handler
	level   slog.Level
}

func (logAll) Duty(lockstep.Term) Duty { return Duty{Logs: true} }

func (logAll) LoggerTaken() {}

func (l logAll) Level() slog.Level { return l.level }

func (l logAll) Log(ctx context.Context, line Line) {
	_ = l.handler.Handle(ctx, line.Record) // slog's Logger ignores it too
}
