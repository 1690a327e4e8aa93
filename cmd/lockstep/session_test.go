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

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/cluster/clustertest"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
	"github.com/lockstep-rsm/lockstep/service"
)

// announcer publishes each word of a message to the stream of that name.
type announcer struct{ publisher }

func (a *announcer) OnSessionMessage(_ *service.ClientSession, msg []byte) {
	for _, name := range strings.Split(string(msg), " ") {
		_ = a.cluster.Publish(name, []byte(name))
	}
}

// startAnnouncer also returns a function that runs a command on the cluster.
func startAnnouncer(t *testing.T) (*clustertest.Cluster, func(args ...string) (string, error)) {
	t.Parallel()
	c := clustertest.Start(t, func() service.ClusteredService { return new(announcer) }, clustertest.Options{Nodes: 1})
	config := filepath.Join(t.TempDir(), "client.yaml")
	require.NoError(t, os.WriteFile(config, fmt.Appendf(nil, "addresses: [%q]", c.ClientConfig().Addresses[0]), 0o600))
	return c, func(args ...string) (string, error) { return execute(t, append(args, "--config", config)...) }
}

func TestSessionListAndClose(t *testing.T) {
	c, run := startAnnouncer(t)
	out, err := run("session", "list", "--json")
	require.NoError(t, err)
	assert.JSONEq(t, `{"clients": []}`, out)

	config := c.ClientConfig()
	config.Session.Name = "gate\u202eway"
	quiet, err := client.Dial(t.Context(), config)
	require.NoError(t, err)
	defer quiet.Detach()
	busy := c.Dial()
	events, err := client.Subscribe(t.Context(), c.ClientConfig(), "unheard", client.Cursor{})
	require.NoError(t, err)
	defer events.Close()
	watch, err := client.WatchConfig(t.Context(), c.ClientConfig(), client.WatchOptions{Name: "desk"})
	require.NoError(t, err)
	defer watch.Close()
	testkit.Await(t, "the busy session is first", func() bool {
		for range 20 {
			_, err = busy.Call(t.Context(), []byte("a"))
			require.NoError(t, err)
		}
		out, err = run("session", "list")
		require.NoError(t, err)
		return strings.HasPrefix(strings.Split(out, "\n")[1], "2 ")
	})
	assert.Regexp(t, `^ID +NAME +PRINCIPAL +ADDRESS +MEMBER +STATE +RATE +BYTES/S +UNACKED +LAST ACK\n`, out)
	assert.Regexp(t, `\n1 +"gate\\u202eway" +- +127.0.0.1:\d+ +1 +connected +0 +0 B +0 B +-\n`, out)
	assert.Regexp(t, `\nreader +unheard +- +127.0.0.1:\d+ +1 +connected`, out)
	assert.Regexp(t, `\nwatcher +desk +- +127.0.0.1:\d+ +1 +connected`, out)

	for want, args := range map[string][]string{
		"give a session's id": {},
		"or else --name":      {"1", "--name", "x"},
		"is not a session's":  {"gateway"},
		"must not be empty":   {"--principal", "p", "--name", ""},
		"no such session":     {"--name", "gateway"},
		"must be one line":    {"1", "--reason", "a\nb"},
		"nothing was changed": {"1", "--discard"},
	} {
		_, err := run(append([]string{"session", "close"}, args...)...)
		assert.ErrorContains(t, err, want)
	}
	out, err = run("session", "close", "--name", config.Session.Name, "--reason", "go home")
	require.NoError(t, err)
	assert.Regexp(t, `^Closed 1 session at position \d+.\n$`, out)
	_, err = quiet.Receive(t.Context())
	assert.ErrorContains(t, err, `closed by an operator: "go home"`)

	c.Stop(1)
	out, err = execute(t, "log", "dump", c.Dir(1))
	require.NoError(t, err)
	assert.Contains(t, out, `close sessions: id 0, name "gate\u202eway", principal "", discard false; reason "go home"`)
	assert.Regexp(t, `open: .* from "127.0.0.1:\d+"`, out)
}

func TestStreamListGivesEachRangeAndSize(t *testing.T) {
	c, run := startAnnouncer(t)
	out, err := run("stream", "list")
	require.NoError(t, err)
	assert.Equal(t, "The service has published to no stream.\n", out)

	const many = 2500 // for an answer of several frames
	s, words := c.Dial(), []string{"a", "a"}
	for i := range many {
		words = append(words, fmt.Sprint("s", i))
	}
	for _, msg := range []string{strings.Join(words, " "), "a"} {
		_, err = s.Call(t.Context(), []byte(msg))
		require.NoError(t, err)
	}
	out, err = run("stream", "list", "--json")
	require.NoError(t, err)
	var list struct{ Streams []lockstep.StreamInfo }
	require.NoError(t, json.Unmarshal([]byte(out), &list))
	require.Len(t, list.Streams, many+1)
	a, s0 := list.Streams[0], list.Streams[1]
	assert.Equal(t, []any{"a", uint64(1), uint64(3)}, []any{a.Name, a.First, a.Last})
	assert.True(t, a.FirstTime.Equal(s0.LastTime) && a.LastTime.After(a.FirstTime))
	assert.Greater(t, a.Bytes, 2*s0.Bytes-2)

	out, err = run("stream", "list")
	require.NoError(t, err)
	assert.Regexp(t, `^STREAM +FIRST +LAST +FROM +TO +SIZE\na +1 +3 +20\S+Z +20\S+Z +\d+ B\n`, out)
}
