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

	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/cluster/clustertest"
	"github.com/lockstep-rsm/lockstep/service"
)

type picky struct{ fixed }

func (picky) OnConfigCheck(c service.ConfigChange) error {
	if strings.HasPrefix(c.Text, "bad") {
		return fmt.Errorf("%s will not do", c.Text)
	}
	return nil
}

func TestConfigFromTheCommandLine(t *testing.T) {
	t.Parallel()
	c := clustertest.Start(t, func() service.ClusteredService { return picky{} }, clustertest.Options{Nodes: 1})
	path := filepath.Join(t.TempDir(), "client.yaml")
	require.NoError(t, os.WriteFile(path, fmt.Appendf(nil, "addresses: [%q]", c.ClientConfig().Addresses[0]), 0o600))
	succeed := func(args ...string) string {
		out, err := execute(t, args...)
		require.NoError(t, err)
		return out
	}
	config := func(args ...string) string { return succeed(append([]string{"config", "--config", path}, args...)...) }
	fail := func(status int, want string, args ...string) {
		_, err := execute(t, append([]string{"config", "--config", path}, args...)...)
		require.ErrorContains(t, err, want)
		assert.Equal(t, status, exitStatus(err), "%v", err)
	}

	assert.JSONEq(t, `{"changes": [], "trimmed": 0}`, config("history", "--json"))
	assert.Regexp(t, `^Set a, as version 1, at position \d+\.`, config("set", "a", "one"))
	config("set", "b", "two", "--depends-on", "a")
	succeed("snapshot", "--config", path)
	config("set", "b", "\x1b[2J\t")
	config("set", "lockstep.max_sessions", "5", "--if-version", "0")
	assert.Equal(t, "one\n", config("get", "a"))
	var value client.Value
	require.NoError(t, json.Unmarshal([]byte(config("get", "b", "--json")), &value))
	assert.Equal(t, []any{"\x1b[2J\t", []string{"a"}, uint64(3)}, []any{value.Text, value.DependsOn, value.Version})
	assert.Regexp(t, `(?s)\nb +3 +"\\x1b\[2J\\t" +a\nlockstep.max_sessions +4 +5 +-\n.*lockstep.max_streams +file +100000`, config("list"))
	assert.Equal(t, "lockstep.max_sessions\nlockstep.max_streams\n:4\n", succeed("__complete", "config", "get", "--config", path, "lockstep.max_s"))

	fail(exitFinding, "no such value: c", "get", "c")
	fail(exitFinding, "and it is 100000", "get", "lockstep.max_streams")
	fail(exitDeclined, `bad\x1b will not do`, "set", "a", "bad\x1b")
	fail(exitDeclined, "not UTF-8", "set", "a", "\xff")
	fail(exitDeclined, "a is at version 1, not 2", "set", "a", "x", "--if-version", "2")
	fail(exitDeclined, "b depends on a", "delete", "a", "--yes")
	fail(exitDeclined, "no such value", "delete", "c", "--yes")
	config("set", "b", "free", "--depends-on", "")
	config("delete", "a", "--yes")
	assert.Regexp(t, `\n1 +\d+ +\S+Z +- +a +set one +-\n6 .* a +deleted +-\n$`, config("history", "a"))

	succeed("snapshot", "--config", path)
	c.Stop(1)
	assert.Contains(t, succeed("log", "dump", c.Dir(1)), `configure: set b to "\x1b[2J\t", which depends on a, if at version 2`)
	images, err := filepath.Glob(filepath.Join(c.Dir(1), "images", "*"))
	require.NoError(t, err)
	require.Len(t, images, 2)
	assert.Regexp(t, `value b: Version 5;.* Text "free"`, succeed("snapshot", "inspect", "--all", images[1]))
	out, err := execute(t, "snapshot", "diff", images[0], images[1], "--limit", "100")
	assert.Equal(t, exitFinding, exitStatus(err))
	assert.Regexp(t, `value b: Text\n +a: "two"\n +b: "free"`, out)
}
