package cluster

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
)

const cleanConfig = `cluster: equities
id: 2
dir: data
members:
  - id: 1
    client_address: 127.0.0.1:7401
    peer_address: 127.0.0.1:7501
  - id: 2
    client_address: localhost:7402
    peer_address: "[::1]:7502"
election_timeout: 500ms
snapshot_bytes: 64MiB
limits:
  max_sessions: 10
`

func loadText(t *testing.T, dir, text string) (Config, error) {
	path := filepath.Join(dir, "node.yaml")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return LoadConfig(path)
}

func TestAConfigLoadsHoweverItWasTypedOrSaved(t *testing.T) {
	dir := t.TempDir()
	want := Config{
		Cluster: "equities", ID: 2, Dir: filepath.Join(dir, "data"),
		Members:         []Member{{1, "127.0.0.1:7401", "127.0.0.1:7501"}, {2, "localhost:7402", "[::1]:7502"}},
		ElectionTimeout: 500 * time.Millisecond, SnapshotBytes: 64 << 20, Limits: Limits{MaxSessions: 10},
	}
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(cleanConfig)
	require.NoError(t, err)
	for name, text := range map[string]string{
		"clean":            cleanConfig,
		"CRLF":             strings.ReplaceAll(cleanConfig, "\n", "\r\n"),
		"byte order mark":  "\ufeff" + cleanConfig,
		"UTF-16":           utf16,
		"title and blanks": "# Node 2\n---\n\n" + strings.ReplaceAll(cleanConfig, "\n", "  \n\n") + "---\n",
		"letter case":      strings.NewReplacer("dir:", "DIR:", "peer_address", "Peer_Address", "MiB", " mib").Replace(cleanConfig),
		"numbers":          strings.NewReplacer("64MiB", "67108864", "sessions: 10", "sessions: 010", "id: 2", `id: "2"`).Replace(cleanConfig),
	} {
		got, err := loadText(t, dir, text)
		require.NoError(t, err, name)
		assert.Equal(t, want, got, name)
	}
}

func TestWhatIsWrongWithAConfigIsNamedByLine(t *testing.T) {
	for _, c := range []struct{ old, new, want string }{
		{"dir: data", "dri: data", `line 3: unknown key "dri"; the keys here are: access, access_file,`},
		{"max_sessions", "max_session", `line 14: unknown key "max_session"`},
		{"dir: data", "dir: data\nDir: other", "line 4: dir is already set on line 3"},
		{"dir: data", "", "dir: a data directory is required"},
		{"dir: data", "dir: [a]", "line 3: dir: expected text, not a list or a map"},
		{"dir: data", "dir: a: b", "line 3: mapping values are not allowed"},
		{"dir: data", "---\ndir: data", "line 3: a second YAML document"},
		{"cluster: equities\n", "", "cluster: a name is required"},
		{"id: 2\ndir", "id: 3\ndir", "line 2: id: it must be one of the members' ids [1 2], and is 3"},
		{"- id: 2", "- id: 1", "line 8: members[1].id: two members have id 1"},
		{"- id: 2", "- id: -2", `line 8: members[1].id: "-2" is not a whole number`},
		{"    peer_address: 127.0.0.1:7501\n", "", `line 5: members[0].peer_address: "" is not an address`},
		{":7401", "", `line 6: members[0].client_address: "127.0.0.1" is not an address`},
		{":7401", ":74010", "line 6: members[0].client_address"},
		{":7501", ":7401", `line 7: members[0].peer_address: "127.0.0.1:7401" is used twice`},
		{"localhost", "node2.example", "line 9: members[1].client_address: \"node2.example:7402\" is beyond loopback"},
		{"localhost", "0.0.0.0", "line 9: members[1].client_address: others cannot connect"},
		{"500ms", "500", `line 11: election_timeout: "500" is not a duration`},
		{"500ms", "1ms", "line 11: election_timeout: 1ms is below the least allowed, 30ms"},
		{"64MiB", "1,5GiB", `line 12: snapshot_bytes: "1,5GiB" is not a size`},
		{"64MiB", "lots", `line 12: snapshot_bytes: "lots" is not a size`},
		{"sessions: 10", "sessions: 1.5", `line 14: limits.max_sessions: "1.5" is not a whole number`},
		{"max_sessions: 10", "max_message_bytes: 1GiB", "line 14: limits.max_message_bytes: 1073741824 is above the most allowed"},
		{cleanConfig, "# nothing\n", "the file has no settings"},
		{cleanConfig, "dir=data\n", `line 1: expected "key: value" lines`},
	} {
		_, err := loadText(t, t.TempDir(), strings.Replace(cleanConfig, c.old, c.new, 1))
		assert.ErrorContains(t, err, "node.yaml: "+c.want)
	}
}

func TestATrustedNetworkAllowsOtherAddresses(t *testing.T) {
	config, err := loadText(t, t.TempDir(), strings.Replace(cleanConfig, "localhost", "node2.example", 1)+"trusted_network: true\n")
	require.NoError(t, err)
	assert.Equal(t, "node2.example:7402", config.Members[1].ClientAddress)
}
