package engine

import (
	"fmt"
	"io"
	"log/slog"
	"strings"
	"testing"

	"github.com/lni/dragonboat/v4/statemachine"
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
