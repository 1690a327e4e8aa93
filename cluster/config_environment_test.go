package cluster_test

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
)

const twoMembers = `[{id: 1, client_address: "127.0.0.1:1", peer_address: "127.0.0.1:2"}, {id: 2, client_address: "127.0.0.1:3", peer_address: "127.0.0.1:4"}]`

func fileWith(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "node.yaml")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func TestVariablesStandInForTheFile(t *testing.T) {
	path := fileWith(t, "dir: data\ncluster: kept\nid: 1\nlimits: {max_sessions: 7, max_timers: 8}\nmembers: [{id: 9}]\n")
	for variable, value := range map[string]string{
		"ID": " 2\r\n", "DIR": "here", "CLUSTER": "", "MEMBERS": twoMembers, "SPIN": "TRUE", "ELECTION_TIMEOUT": "1s",
		"LIMITS_MAX_SESSIONS": "010", "SNAPSHOT_BYTES": "1MiB", "SERVICE_HOST": "10.0.0.1", "PORT_7400_TCP": "tcp://10.0.0.1:7400",
	} {
		t.Setenv("LOCKSTEP_NODE_"+variable, value)
	}
	config, err := cluster.LoadConfig(path)
	require.NoError(t, err)
	here, err := filepath.Abs("here")
	require.NoError(t, err)
	assert.Equal(t, cluster.Config{
		Cluster: "kept", ID: 2, Dir: here, Spin: true, ElectionTimeout: time.Second, SnapshotBytes: 1 << 20,
		Limits:  cluster.Limits{MaxSessions: 10, MaxTimers: 8},
		Members: []cluster.Member{{ID: 1, ClientAddress: "127.0.0.1:1", PeerAddress: "127.0.0.1:2"}, {ID: 2, ClientAddress: "127.0.0.1:3", PeerAddress: "127.0.0.1:4"}},
	}, config)
}

func TestAClientNeedsNoFile(t *testing.T) {
	_, err := client.LoadConfig("")
	require.ErrorContains(t, err, "no LOCKSTEP_CLIENT_* variable is set")
	t.Setenv("LOCKSTEP_CLIENT_CLUSTER", "null")
	for _, list := range []string{"[::1]:1,b:2", "[::1]:1, b:2,", "[::1]:1\nb:2\n", `["[::1]:1", "b:2"]`} {
		t.Setenv("LOCKSTEP_CLIENT_ADDRESSES", list)
		config, err := client.LoadConfig("")
		require.NoError(t, err, list)
		assert.Equal(t, client.Config{Cluster: "null", Addresses: []string{"[::1]:1", "b:2"}}, config, list)
	}
}

func TestABadVariableIsNamed(t *testing.T) {
	path := fileWith(t, "dir: data\ncluster: c\nid: 1\nelection_timeout: 1s\nmembers: "+twoMembers)
	for _, c := range []struct{ variable, value, want string }{
		{"ELECTION_TIME", "1s", `"LOCKSTEP_NODE_ELECTION_TIME" is no setting`},
		{"ELECTION_TIMEOUT", "300", `LOCKSTEP_NODE_ELECTION_TIMEOUT: election_timeout: "300" is not a duration`},
		{"ELECTION_TIMEOUT", "1ms", "LOCKSTEP_NODE_ELECTION_TIMEOUT: election_timeout: 1ms is below"},
		{"SPIN", "maybe", "is not true or false"},
		{"MEMBERS", "[{", "LOCKSTEP_NODE_MEMBERS: members: expected a YAML list"},
		{"MEMBERS", "a:1,b:2", "LOCKSTEP_NODE_MEMBERS: members: expected a list"},
		{"MEMBERS", "[{id: 1, client_address: nowhere}]", "LOCKSTEP_NODE_MEMBERS: members[0].client_address"},
	} {
		t.Run(c.want, func(t *testing.T) {
			t.Setenv("LOCKSTEP_NODE_"+c.variable, c.value)
			_, err := cluster.LoadConfig(path)
			assert.ErrorContains(t, err, c.want)
		})
	}
}
