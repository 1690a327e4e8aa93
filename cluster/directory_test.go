package cluster

import (
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/datadir"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
	"github.com/lockstep-rsm/lockstep/service"
)

type echo struct{ service.Base }

func (echo) OnStart(service.Cluster, *service.Snapshot) error      { return nil }
func (echo) OnSessionMessage(s *service.ClientSession, msg []byte) { s.Offer(msg) }
func (echo) OnTakeSnapshot(io.Writer) error                        { return nil }

func newEcho() service.ClusteredService { return echo{} }

func startEcho(t testing.TB, config Config) *Node {
	node, err := Start(t.Context(), config, newEcho)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, node.Close()) })
	return node
}

func startError(t *testing.T, config Config) error {
	node, err := Start(t.Context(), config, newEcho)
	if err == nil {
		require.NoError(t, node.Close())
	}
	return err
}

// onOwnLoopback wraps Init or InitTLS.
func onOwnLoopback(initialize func(string, int) (Layout, error)) func(string, int) (Layout, error) {
	return func(dir string, nodes int) (Layout, error) {
		layout, err := initialize(dir, nodes)
		if err == nil {
			_, err = testkit.MoveToOwnLoopback(append([]string{layout.Client, layout.Admin}, layout.Nodes...)...)
		}
		return layout, err
	}
}

func initConfigs(t testing.TB) (configs []Config) {
	layout, err := onOwnLoopback(Init)(t.TempDir(), 3)
	require.NoError(t, err)
	for _, path := range layout.Nodes {
		config, err := LoadConfig(path)
		require.NoError(t, err)
		configs = append(configs, config)
	}
	return configs
}

func TestADirectoryAloneGivesANodeThatItsClientsFindAgain(t *testing.T) {
	config := Config{Dir: filepath.Join(t.TempDir(), "new", "data")}
	node := startEcho(t, config)
	session, err := client.Dial(t.Context(), node.ClientConfig())
	require.NoError(t, err)
	assert.ErrorContains(t, startError(t, config), "another process")
	require.NoError(t, node.Close())

	startEcho(t, config)
	replies, err := session.Call(t.Context(), []byte("still here"))
	require.NoError(t, err)
	assert.Equal(t, [][]byte{[]byte("still here")}, replies)
	assert.NoError(t, session.Close(t.Context()))

	info, err := os.Stat(config.Dir)
	require.NoError(t, err)
	assert.Equal(t, fs.FileMode(0o700), info.Mode().Perm())
}

func TestANodeStartsOnlyOnItsOwnDirectory(t *testing.T) {
	configs := initConfigs(t)
	with := func(dir string) Config {
		config := configs[0]
		config.Dir = dir
		return config
	}
	empty := filepath.Join(t.TempDir(), "empty")
	assert.ErrorContains(t, startError(t, with(empty)), `is not formatted; if the cluster is new, run "lockstep format"`)
	assert.NoDirExists(t, empty)
	assert.ErrorContains(t, startError(t, with(configs[1].Dir)), "belongs to member 2, and the config says 1")
	assert.ErrorContains(t, startError(t, with(initConfigs(t)[0].Dir)), "belongs to cluster")
	assert.ErrorContains(t, startError(t, Config{Dir: configs[0].Dir}), "belongs to a cluster of several members, and the config gives no peer_address")
	assert.ErrorIs(t, Format(t.Context(), configs[0]), fs.ErrExist)
}

func TestADirectoryThatHasLostAPartDoesNotStartAfresh(t *testing.T) {
	for part, want := range map[string]string{datadir.StoreDir: "its identity", datadir.LogDir: "log"} {
		config := Config{Dir: t.TempDir()}
		require.NoError(t, startError(t, config))
		require.NoError(t, os.RemoveAll(filepath.Join(config.Dir, part)))
		assert.ErrorContains(t, startError(t, config), want)
	}
}

func TestInitOverwritesNothing(t *testing.T) {
	dir := t.TempDir()
	layout, err := Init(dir, 1)
	require.NoError(t, err)
	before, err := os.ReadFile(layout.Client)
	require.NoError(t, err)
	_, err = Init(dir, 3)
	assert.ErrorIs(t, err, fs.ErrExist)
	after, err := os.ReadFile(layout.Client)
	require.NoError(t, err)
	assert.Equal(t, before, after)
}

func TestANewClusterDoesNotTakeOverEventsThatHaveOutlivedTheirNode(t *testing.T) {
	config := Config{Dir: t.TempDir()}
	streams := filepath.Join(config.Dir, datadir.StreamDir)
	require.NoError(t, os.Mkdir(streams, 0o700))
	require.NoError(t, os.WriteFile(filepath.Join(streams, "000004.sst"), nil, 0o600))
	assert.ErrorContains(t, startError(t, config), "holds the events of an earlier node")
}
