package mark

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestWhatATerminalWouldActOnIsWrittenOut(t *testing.T) {
	require.Equal(t, "é'\\ \t\n"+`\x1b[2J\r\u009b\u202e`, Visible("é'\\ \t\n\x1b[2J\r\u009b\u202e"))
}
