package disk

import (
	"crypto/rand"
	"errors"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAScanReadsAnyRangeOfARealFileAndIsPaced(t *testing.T) {
	t.Parallel()
	path, content := filepath.Join(t.TempDir(), "file"), make([]byte, 2*scanBytes+123)
	rand.Read(content)
	require.NoError(t, os.WriteFile(path, content, 0o600))
	var paced int
	var stop error
	file, err := Scanning(Private(), func(bytes int) error { paced += bytes; return stop }).Open(path)
	require.NoError(t, err)
	defer file.Close()

	read, err := io.ReadAll(file)
	require.NoError(t, err)
	require.Equal(t, content, read)
	require.GreaterOrEqual(t, paced, len(content))

	part := make([]byte, scanBytes+10)
	_, err = file.ReadAt(part, 7)
	require.NoError(t, err)
	require.Equal(t, content[7:][:len(part)], part)

	stop = errors.New("stopped")
	_, err = file.ReadAt(part, 0)
	require.ErrorIs(t, err, stop)
	require.ErrorIs(t, err, ErrFailed)
}
