package events

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/internal/auth"
)

func TestLinesAreKeptWhateverTheLoggersLevelAndStillReachIt(t *testing.T) {
	var recent Recent
	var log strings.Builder
	logger := Tee(slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelWarn})), recent.Add)
	for i := range 2 * kept {
		logger.Info(fmt.Sprint(i))
	}
	logger.Debug("chatter")
	logger.With("a", 1).WithGroup("g").Warn("refused", "token", auth.Secret("hunter2"), "name", "x admin=true\n", "long", strings.Repeat("é", maxText))

	events := recent.List()
	require.Len(t, events, kept)
	require.Equal(t, "199", events[1].Message)
	require.Regexp(t, `^refused a=1 g.token=\[secret\] g.name="x admin=true\\n" g.long=é+…$`, events[0].String())
	require.LessOrEqual(t, len(events[0].Details), maxText+len("…"))
	require.Equal(t, 1, strings.Count(log.String(), "\n"))
}

func TestWhatATerminalWouldActOnIsWrittenOut(t *testing.T) {
	require.Equal(t, "é'\\ \t\n"+`\x1b[2J\r\u009b\u202e`, Visible("é'\\ \t\n\x1b[2J\r\u009b\u202e"))
}
