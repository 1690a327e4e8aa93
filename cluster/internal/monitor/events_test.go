package monitor

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster/auth"
)

func TestLinesAreKeptWhateverTheLoggersLevelAndStillReachIt(t *testing.T) {
	var recent recentEvents
	var log strings.Builder
	logger := tee(slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelWarn})), recent.add)
	for i := range 2 * keptEvents {
		logger.Info(fmt.Sprint(i))
	}
	logger.Debug("chatter")
	logger.With("a", 1).WithGroup("g").Warn("refused", "token", auth.Secret("hunter2"), "name", "x admin=true\n", "long", strings.Repeat("é", maxEventText))

	events := recent.list()
	require.Len(t, events, keptEvents)
	require.Equal(t, "199", events[1].Message)
	require.Regexp(t, `^refused a=1 g.token=\[secret\] g.name="x admin=true\\n" g.long=é+…$`, events[0].String())
	require.LessOrEqual(t, len(events[0].Details), maxEventText+len("…"))
	require.Equal(t, 1, strings.Count(log.String(), "\n"))
}
