package engine

import (
	"fmt"
	"io"
	"log"
	"log/slog"
	"os"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/lni/dragonboat/v4/statemachine"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestADroppedSnapshotIsAWarningOnlyIfTheDiskFailed(t *testing.T) {
	var lines strings.Builder
	e := &Engine{config: Config{Logger: slog.New(slog.NewTextHandler(&lines, nil))}}
	logs.attach(e)
	defer logs.detach(e)

	raftLogger{}.Errorf("%s: %v", "save", fmt.Errorf("wrapped: %w", errAborted))
	raftLogger{}.Errorf("%s: %v", "load", statemachine.ErrSnapshotStopped)
	require.Empty(t, lines.String())

	raftLogger{}.Errorf("%s: %v", "save", abortive(io.ErrShortWrite))
	require.Contains(t, lines.String(), `level=WARN msg="save: short write"`)
}

func TestLinkingDragonboatLeavesTheStandardLoggerAlone(t *testing.T) {
	assert.IsType(t, os.Stderr, log.Writer())
	assert.Equal(t, log.LstdFlags, log.Flags())
}

func TestDragonboatsLinesGoToTheNodesLoggerAndAnElectionIsNoWarning(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var lines strings.Builder
		r := newRig(t, 1, 1, 2, 3)
		r.config.Logger = slog.New(slog.NewTextHandler(&lines, &slog.HandlerOptions{Level: slog.LevelDebug}))
		r.start().lead()
		r.stop()
		assert.Contains(t, lines.String(), "component=dragonboat/raft")
		assert.NotContains(t, lines.String(), "level=WARN")
	})
}
