package cluster_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestANodeStopsWhenItsFilesAreRemovedOrReplaced(t *testing.T) {
	swap := func(path string) error {
		if err := os.Rename(path, path+".old"); err != nil {
			return err
		}
		return os.CopyFS(path, os.DirFS(path+".old"))
	}
	for name, c := range map[string]struct {
		pattern string
		harm    func(string) error
	}{
		"the log":               {"log", os.RemoveAll},
		"its segments":          {"log/*", os.Remove},
		"the store's files":     {"store/*", os.RemoveAll},
		"the streams' files":    {"streams/*", os.RemoveAll},
		"an image":              {"images/*.image", os.Remove},
		"the whole directory":   {".", func(path string) error { return os.Rename(path, path+".old") }},
		"the log, for its copy": {"log", swap},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := startRig(t, rigOptions{nodes: 1, realDisk: true})
			r.say(r.Dial(), "publish s 1 1")
			r.snapshot()
			r.snapshot()
			paths, err := filepath.Glob(filepath.Join(r.Dir(1), c.pattern))
			require.NoError(t, err)
			require.NotEmpty(t, paths)
			for _, path := range paths {
				require.NoError(t, c.harm(path))
			}
			require.ErrorContains(t, r.Wait(1), r.Dir(1))
		})
	}
}
