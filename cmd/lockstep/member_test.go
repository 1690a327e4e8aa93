package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/cluster/clustertest"
	"github.com/lockstep-rsm/lockstep/service"
)

func TestMemberCommands(t *testing.T) {
	t.Parallel()
	c := clustertest.Start(t, func() service.ClusteredService { return fixed{} }, clustertest.Options{})
	path, config := filepath.Join(t.TempDir(), "client.yaml"), c.ClientConfig()
	require.NoError(t, os.WriteFile(path, fmt.Appendf(nil, "addresses: [%s]\nreconnect_timeout: 1m\n", strings.Join(config.Addresses, ", ")), 0o600))
	member := func(answer, line string) (out, progress string, err error) {
		var stdout, stderr strings.Builder
		root := rootCommand()
		root.SetArgs(append(strings.Fields("member "+line), "--config", path))
		root.SetIn(strings.NewReader(answer))
		root.SetOut(&stdout)
		root.SetErr(&stderr)
		err = root.ExecuteContext(t.Context())
		return stdout.String(), stderr.String(), err
	}

	for _, line := range []string{"add 0", "add x", "remove 4294967296"} {
		_, _, err := member("", line)
		require.ErrorContains(t, err, "a member's id is a number from 1")
	}
	for _, line := range []string{"remove 2", "replace 2", "promote 9", "replace 9 --with 8 --yes", "replace 2 --with 4294967296 --yes"} {
		_, _, err := member("", line)
		require.Equal(t, exitDeclined, exitStatus(err), "%s: %v", line, err)
	}

	out, _, err := member("", "add 4 --non-voter --no-wait")
	require.NoError(t, err)
	assert.Regexp(t, `(?m)^4 +invited .* start its node$`, out)
	_, err = execute(t, "wait", "--config", path, "--timeout", "0s")
	require.ErrorIs(t, err, client.ErrUnavailable, "a member that is invited is not up")
	c.Restart(c.Reserve())
	_, progress, err := member("", "add 4 --non-voter")
	require.NoError(t, err)
	assert.Contains(t, progress, "Member 4 (non-voter) is caught up.")
	_, _, err = member("", "promote 4")
	require.NoError(t, err)

	out, question, err := member("y\n", "remove 2 --json")
	require.NoError(t, err)
	assert.Contains(t, question, "will never take part again")
	var members client.Membership
	require.NoError(t, json.Unmarshal([]byte(out), &members))
	require.Len(t, members.Members, 3)
	assert.Equal(t, client.StandingVoter, members.Members[2].Standing)
	require.ErrorIs(t, c.Wait(2), cluster.ErrRemoved)
}
