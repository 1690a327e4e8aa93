package cluster

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode"

	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/lockstep-rsm/lockstep/internal/testkit"
)

// A file is refused in one line that names it, or gives a config that can be saved and loaded again.
func FuzzLoadConfig(f *testing.F) {
	f.Add(cleanConfig)
	f.Add("dir: d\nlimits: {max_message_bytes: 1.5KiB, max_timers: 3}\nspin: true\n")
	f.Add("dir: &d [*d]\n")
	f.Add("dir: d\nmembers: &m [&a {id: 1, client_address: \"127.0.0.1:1\"}, *a, *m]\n")
	f.Add("dir: d\nsnapshot_bytes: 1e99999999EiB\n")
	f.Add("dir: !!binary x\n---\n")
	path := filepath.Join(f.TempDir(), "node.yaml")
	f.Fuzz(func(t *testing.T, text string) {
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
		var first Config
		var err error
		testkit.Bounded(t, 2000*len(text), func() { first, err = LoadConfig(path) })
		if err != nil {
			require.ErrorContains(t, err, path)
			require.False(t, strings.ContainsFunc(err.Error(), unicode.IsControl), "%q", err)
			return
		}
		saved, err := yaml.Marshal(first)
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(path, saved, 0o600))
		second, err := LoadConfig(path)
		require.NoError(t, err)
		again, err := yaml.Marshal(second)
		require.NoError(t, err)
		require.Equal(t, string(saved), string(again))
	})
}
