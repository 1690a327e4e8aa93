package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster/clustertest"
	"github.com/lockstep-rsm/lockstep/internal/lookup/lookuptest"
	"github.com/lockstep-rsm/lockstep/service"
)

func TestCommandsNeedNoAddressesBesideALookup(t *testing.T) {
	t.Parallel()
	c := clustertest.Start(t, func() service.ClusteredService { return new(publisher) }, clustertest.Options{})
	dir, server := t.TempDir(), lookuptest.NewAddressServer(t, c.ClientConfig().Addresses[c.Leader()%3])
	config := filepath.Join(dir, "client.yaml")
	require.NoError(t, os.WriteFile(config, fmt.Appendf(nil, "lookup: {url: %q}", server.URL), 0o600))
	_, err := c.Dial().Call(t.Context(), []byte("for the export"))
	require.NoError(t, err)
	for _, command := range []string{
		"wait", "status", "member list", "snapshot", "suspend", "resume", "version", "config set note/a b", "config get note/a", "config list", "config status", "config watch --count 1",
		"session list", "session close 1", "stream list", "export --stream audit", "backup --out " + filepath.Join(dir, "backup"), "leader transfer", "shutdown",
	} {
		_, err := execute(t, append(strings.Fields(command), "--config", config)...)
		require.NoError(t, err, command)
	}
}

func TestWaitWarnsOnceOfASourceThatFails(t *testing.T) {
	t.Parallel()
	config := filepath.Join(t.TempDir(), "client.yaml")
	require.NoError(t, os.WriteFile(config, []byte("lookup: {file: absent.txt}"), 0o600))
	var said strings.Builder
	root := rootCommand()
	root.SetArgs([]string{"wait", "--config", config, "--timeout", "500ms"})
	root.SetErr(&said)
	require.ErrorContains(t, root.ExecuteContext(t.Context()), "absent.txt")
	require.Equal(t, 1, strings.Count(said.String(), "member lookup failed"), said.String())
}
