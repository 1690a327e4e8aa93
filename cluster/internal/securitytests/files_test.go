//go:build unix

package securitytests

import (
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/environment"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
)

// modes returns the mode of everything below root.
func modes(t *testing.T, root string) map[string]fs.FileMode {
	found := map[string]fs.FileMode{}
	require.NoError(t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		require.NoError(t, err)
		info, err := entry.Info()
		if err == nil && path != root {
			found[path] = info.Mode() &^ fs.ModeSetgid
		}
		return err
	}))
	return found
}

func assertPrivate(t *testing.T, root string) {
	for path, mode := range modes(t, root) {
		assert.Contains(t, []fs.FileMode{0o600, fs.ModeDir | 0o700}, mode, "%s is %v", path, mode)
	}
}

// A member that starts late is sent a snapshot, so the run also shows that every stream between peers works
// under TLS. The test is not parallel, since the umask is the process's.
func TestEveryFileIsPrivateWhateverTheUmask(t *testing.T) {
	root := t.TempDir()
	defer syscall.Umask(syscall.Umask(0))
	layout, err := cluster.InitTLS(filepath.Join(root, "new", "cluster"), 3)
	require.NoError(t, err)
	env := environment.From(t.Context())
	env.SegmentBytes = 16 << 10
	var log testkit.Log
	start := func(path string) *cluster.Node {
		config, err := cluster.LoadConfig(path)
		require.NoError(t, err)
		config.SnapshotBytes, config.Logger = 16<<10, log.Logger(slog.LevelDebug)
		return startNode(environment.With(t.Context(), env), t, config)
	}
	nodes := []*cluster.Node{start(layout.Nodes[0]), start(layout.Nodes[1])}
	clients, err := client.LoadConfig(layout.Client)
	require.NoError(t, err)
	s := dial(t, clients)
	testkit.Await(t, "both logs are trimmed", func() bool {
		call(t, s, strings.Repeat("x", 8<<10))
		return min(nodes[0].Status().FirstPosition, nodes[1].Status().FirstPosition) > 10
	})
	nodes = append(nodes, start(layout.Nodes[2]))
	testkit.Await(t, "the third has an image", func() bool { return nodes[2].Status().ImagePosition > 0 && nodes[2].Status().Ready })
	for _, node := range nodes {
		require.NoError(t, node.Close())
	}

	assertPrivate(t, root)
	kinds := map[string]bool{}
	for path := range modes(t, root) {
		kinds[filepath.Ext(path)], kinds[filepath.Base(path)] = true, true
	}
	for _, kind := range []string{".key", ".yaml", ".gbsnap", ".log", "LOCK"} {
		assert.True(t, kinds[kind], "the run has made a %s", kind)
	}
	assert.NotContains(t, log.String(), "other users had access", "nothing was open in between")
}

func TestADirectoryThatWasOpenedUpIsMadePrivateAgain(t *testing.T) {
	t.Parallel()
	var log testkit.Log
	config := cluster.Config{Dir: t.TempDir(), Logger: log.Logger(slog.LevelDebug)}
	require.NoError(t, startError(t.Context(), t, config))
	users := filepath.Join(config.Dir, "notes.txt")
	write(t, users, "")
	for path, mode := range modes(t, config.Dir) {
		require.NoError(t, os.Chmod(path, mode|0o064))
	}
	require.NoError(t, startError(t.Context(), t, config))
	awaitWarning(t, &log, "other users had access", nil)
	assert.EqualValues(t, 0o664, modes(t, config.Dir)[users], "what is not the node's is left alone")
	require.NoError(t, os.Remove(users))
	assertPrivate(t, config.Dir)
}
