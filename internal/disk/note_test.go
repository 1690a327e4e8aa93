package disk

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/require"
)

func TestANoteIsItsLastContentOrNothing(t *testing.T) {
	path := filepath.Join(t.TempDir(), "note")
	read := func() string {
		content, err := ReadNote(vfs.Default, path)
		require.NoError(t, err)
		return string(content)
	}
	require.Empty(t, read())
	note, err := OpenNote(vfs.Default, path)
	require.NoError(t, err)
	require.Empty(t, read())
	require.NoError(t, note.Write([]byte("a longer one")))
	require.NoError(t, note.Write([]byte("last")))
	require.Equal(t, "last", read())
	require.NoError(t, note.Close())

	sound, err := os.ReadFile(path)
	require.NoError(t, err)
	for at := range noteHeader + len("last") {
		sound[at] ^= 0x80
		require.NoError(t, os.WriteFile(path, sound, 0o600))
		require.Empty(t, read(), "with a flipped bit at %d", at)
		sound[at] ^= 0x80
		require.NoError(t, os.WriteFile(path, sound[:at], 0o600))
		require.Empty(t, read(), "cut to %d", at)
	}
}
