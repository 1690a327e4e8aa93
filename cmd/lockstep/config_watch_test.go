package main

import (
	"bufio"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/cluster/clustertest"
	"github.com/lockstep-rsm/lockstep/service"
)

func TestConfigWatchAndStatusKeepUsersTextFromTheTerminal(t *testing.T) {
	t.Parallel()
	const hostile = "\x1b[2J\u009b\u202e\n\tx"
	const quoted = `"\x1b[2J\u009b\u202e\n\tx"`
	c := clustertest.Start(t, func() service.ClusteredService { return fixed{} }, clustertest.Options{Nodes: 1})
	clients := filepath.Join(t.TempDir(), "client.yaml")
	require.NoError(t, os.WriteFile(clients, []byte("reconnect_timeout: 1m\naddresses: ["+c.ClientConfig().Addresses[0]+"]"), 0o600))

	printed, out := io.Pipe()
	root := rootCommand()
	root.SetArgs([]string{"config", "watch", "--config", clients, "--count", "2", "a"})
	root.SetOut(out)
	go func() { _ = out.CloseWithError(root.ExecuteContext(t.Context())) }()
	lines := bufio.NewReader(printed)
	first, err := lines.ReadString('\n')
	require.NoError(t, err)
	_, err = client.SetValue(t.Context(), c.ClientConfig(), client.Set{Name: "a", Text: hostile})
	require.NoError(t, err)
	rest, err := io.ReadAll(lines)
	require.NoError(t, err)
	assert.Equal(t, "version 0\n  a is absent\nversion 1\n  a = "+quoted+"\n", first+string(rest))

	text, err := execute(t, "config", "watch", "--config", clients, "--count", "1", "--json")
	require.NoError(t, err)
	var update client.ConfigUpdate
	require.NoError(t, json.Unmarshal([]byte(text), &update))
	assert.Equal(t, hostile, update.Get("a").Text)

	w, err := client.WatchConfig(t.Context(), c.ClientConfig(), client.WatchOptions{Name: "risk\u202e"}, "a", "b", "c", "d", "e")
	require.NoError(t, err)
	defer w.Close()
	_, err = w.Receive(t.Context())
	require.NoError(t, err)
	w.Nack(errors.New(hostile))
	for !strings.Contains(text, "1 rejected") {
		text, err = execute(t, "config", "status", "--config", clients)
		require.NoError(t, err)
	}
	assert.Regexp(t, `\n"risk\\u202e" +- +127\.0\.0\.1:\d+ +1 +"a" "b" "c" "d" and 1 more +0 +rejected 1: `, text)
	assert.Contains(t, text, quoted+"\nThe latest version is 1.")

	text, err = execute(t, "config", "status", "--config", clients, "--check", "--json")
	assert.Equal(t, exitFinding, exitStatus(err))
	assert.Contains(t, text, `"state":"rejected","version":0,"pushed":1,"rejected":1,"reason":"\u001b[2J\u009b\u202e\n\tx"`)
	require.NoError(t, w.Ask("a"))
	_, err = w.Receive(t.Context())
	require.NoError(t, err)
	w.Ack()
	for err = errAlreadyPrinted; err != nil; {
		_, err = execute(t, "config", "status", "--config", clients, "--check")
		require.True(t, err == nil || exitStatus(err) == exitFinding, err)
	}
}

func TestConfigStatusDoesNotPassAMemberThatIsSilentOrBehind(t *testing.T) {
	current := client.MemberWatchers{Member: 1, Version: 2}
	behind := client.MemberWatchers{Member: 2, Version: 1, Watchers: make([]client.WatcherStatus, 1)}
	behind.Watchers[0].Standing = client.WatcherAccepted
	for want, other := range map[string]client.MemberWatchers{"Member 2 is still at version 1.": behind, "Member 2 has not answered": {Member: 2, Error: "down"}} {
		report := watchReport{Members: []client.MemberWatchers{current, other}}
		assert.Contains(t, report.String(), want)
		assert.Equal(t, exitFinding, exitStatus(report.check()))
	}
}
