package client

import (
	"bytes"
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/internal/testkit"
)

// cachedCluster has a config whose one seed is down, and whose cache knows the leader.
func cachedCluster(t *testing.T) (*scripted, Config) {
	c := newScripted(t, "c", 3)
	c.issue(3, c.addresses...)
	config := Config{Cluster: "c", Addresses: c.addresses[:1], CacheFile: filepath.Join(t.TempDir(), "state", "cache")}
	require.NoError(t, c.dial(config).Close(t.Context()))
	c.change(func() { c.down[c.addresses[0]] = true })
	return c, config
}

func TestTheCacheIsPrivateAndStandsInForTheSeeds(t *testing.T) {
	c, config := cachedCluster(t)
	for path, mode := range map[string]os.FileMode{config.CacheFile: 0o600, filepath.Dir(config.CacheFile): 0o700} {
		info, err := os.Stat(path)
		require.NoError(t, err)
		assert.Equal(t, mode, info.Mode().Perm())
	}
	c.dial(config)
}

func TestAStrangerAtACachedAddressIsOnlyAMemberThatIsDown(t *testing.T) {
	c, config := cachedCluster(t)
	stranger := newScripted(t, "other", 1)
	cache, _ := openCache(discoveryKey{cluster: "c", list: c.addresses[0], cacheFile: config.CacheFile}, nil)
	cache.save(clusterInfo{Cluster: "c", Addresses: []string{stranger.addresses[0], c.addresses[1]}})
	c.dial(config)
	assert.NotEmpty(t, stranger.visited())
}

func TestADamagedOrForeignCacheIsIgnoredWithAWarningAndReplaced(t *testing.T) {
	rewrite := func(change func([]byte) []byte) func(*testing.T, *Config) {
		return func(t *testing.T, c *Config) {
			text, err := os.ReadFile(c.CacheFile)
			require.NoError(t, err)
			require.NoError(t, os.WriteFile(c.CacheFile, change(text), 0o600))
		}
	}
	for name, c := range map[string]struct {
		spoil func(*testing.T, *Config)
		want  string
	}{
		"cut":     {rewrite(func(text []byte) []byte { return text[:len(text)/2] }), "damaged"},
		"empty":   {rewrite(func([]byte) []byte { return nil }), "damaged"},
		"zeros":   {rewrite(func(text []byte) []byte { return make([]byte, len(text)) }), "damaged"},
		"a digit": {rewrite(func(text []byte) []byte { return bytes.Replace(text, []byte("127.0.0.1"), []byte("127.0.0.3"), 1) }), "damaged"},
		"another cluster's": {rewrite(func(text []byte) []byte {
			_, body, _ := bytes.Cut(text, []byte("\n"))
			return sealed(bytes.ReplaceAll(body, []byte(`"c"`), []byte(`"d"`)))
		}), "of the cluster"},
		"another config's": {func(_ *testing.T, c *Config) { c.Lookup.Source = "list" }, "other addresses"},
		"open to others":   {func(t *testing.T, c *Config) { require.NoError(t, os.Chmod(c.CacheFile, 0o666)) }, "other users"},
	} {
		t.Run(name, func(t *testing.T) {
			cluster, config := cachedCluster(t)
			log := new(testkit.Log)
			config.Logger = log.Logger(slog.LevelInfo)
			c.spoil(t, &config)
			hasty := config
			hasty.ReconnectTimeout = 100 * time.Millisecond
			_, err := Dial(t.Context(), hasty)
			assert.ErrorIs(t, err, ErrUnavailable)
			assert.Equal(t, 1, log.Count("WARN", "is ignored", c.want))

			cluster.change(func() { clear(cluster.down) })
			require.NoError(t, cluster.dial(config).Close(t.Context()))
			cluster.change(func() { cluster.down[cluster.addresses[0]] = true })
			cluster.dial(config)
		})
	}
}

func TestAFileThatIsNoCacheIsNeverOverwritten(t *testing.T) {
	c, log := newScripted(t, "c", 1), new(testkit.Log)
	config := Config{Cluster: "c", Addresses: c.addresses, CacheFile: filepath.Join(t.TempDir(), "client.yaml"), Logger: log.Logger(slog.LevelInfo)}
	require.NoError(t, os.WriteFile(config.CacheFile, []byte("cluster: c\n"), 0o600))
	require.NoError(t, c.dial(config).Close(t.Context()))
	text, err := os.ReadFile(config.CacheFile)
	require.NoError(t, err)
	assert.Equal(t, "cluster: c\n", string(text))
	assert.Equal(t, 1, log.Count("cannot write", "other kind of file"))
}

func TestAClientsDiscoverySettingsAreLoadedAndChecked(t *testing.T) {
	dir := t.TempDir()
	load := func(text string) (Config, error) {
		path := filepath.Join(dir, "client.yaml")
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
		return LoadConfig(path)
	}
	config, err := load("cluster: c\nlookup: {file: members}\ncache_file: view\nreplica: {zone: east, prefer: 2}\n")
	require.NoError(t, err)
	assert.Equal(t, Config{
		Cluster: "c", Lookup: Lookup{File: filepath.Join(dir, "members")}, CacheFile: filepath.Join(dir, "view"), Replica: ReplicaConfig{Zone: "east", Prefer: 2},
	}, config)
	for text, want := range map[string]string{
		"lookup: {interval: 1s}":                    "addresses: at least one",
		"addresses: [a:1]\ncache_file: view":        "line 2: cache_file: it requires the cluster's name",
		"addresses: [a:1]\nlookup: {source: dns}":   "line 2: lookup.source",
		"addresses: [a:1]\nreplica: {group: 'a b'}": "line 2: replica.group",
	} {
		_, err := load(text)
		assert.ErrorContains(t, err, want)
	}
}
