package main

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/cluster/clustertest"
	"github.com/lockstep-rsm/lockstep/service"
)

func TestTheCommandsReadAnArchiveAsTheyReadABackup(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	store, backup := filepath.Join(dir, "archive"), filepath.Join(dir, "backup")
	write := func(name, format string, args ...any) string {
		path := filepath.Join(dir, name)
		require.NoError(t, os.WriteFile(path, fmt.Appendf(nil, format, args...), 0o600))
		return path
	}
	succeed := func(args ...string) string {
		out, err := execute(t, args...)
		require.NoError(t, err)
		return out
	}
	fail := func(status int, want string, args ...string) string {
		out, err := execute(t, args...)
		require.ErrorContains(t, err, want)
		require.Equal(t, status, exitStatus(err))
		return out
	}
	c := clustertest.Start(t, func() service.ClusteredService { return new(publisher) }, clustertest.Options{
		Nodes: 1, Configure: func(c *cluster.Config) { c.Archive = store },
	})
	name, s := c.ClientConfig().Cluster, c.Dial()
	for i, text := range []string{"one", "two", "three", "four"} {
		_, err := s.Call(t.Context(), []byte(text))
		require.NoError(t, err)
		if i == 1 {
			_, err = client.Snapshot(t.Context(), c.ClientConfig())
			require.NoError(t, err)
		}
	}
	live := succeed("export", "--config", write("client.yaml", "addresses: [%q]", c.ClientConfig().Addresses[0]), "--stream=audit")
	_, err := client.Backup(t.Context(), c.ClientConfig(), backup, client.BackupOptions{})
	require.NoError(t, err)
	c.Stop(1)

	lines := strings.SplitAfter(live, "\n")
	var events [4]exported
	for i := range events {
		require.NoError(t, json.Unmarshal([]byte(lines[i]), &events[i]))
	}
	at := func(i int) string { return events[i].Time.Format(time.RFC3339Nano) }
	other := write("other.yaml", "cluster: other\naddresses: [%q]", c.ClientConfig().Addresses[0])
	for _, source := range []string{backup, store} {
		export := []string{"export", source, "--stream=audit"}
		assert.Equal(t, live, succeed(export...))
		assert.Equal(t, lines[1]+lines[2], succeed(append(export, "--from", at(1), "--to", at(3))...))
		assert.Equal(t, lines[3], succeed(append(export, "--after", events[2].Cursor.String())...))
		assert.Empty(t, succeed(append(export, "--to=2020-01-01")...))
		fail(exitFailure, `no such stream as "Audit"`, "export", source, "--stream=Audit")
		fail(exitFailure, "the cursor is of history", append(export, "--after=00c0ffee00c0ffee-1")...)
		fail(exitFailure, name, append(export, "--config", other)...)
		fail(exitFailure, name, "log", "dump", source, "--cluster=other")

		fail(exitFailure, "the log ends at", "log", "dump", source, "--since=2999-01-01")
		dump := succeed("log", "dump", source, "--since", at(2), "--until", at(2))
		assert.Contains(t, dump, `"three"`)
		assert.NotRegexp(t, `"two"|"four"|unknown`, dump)
	}
	last := fmt.Sprint("--to=", events[3].Entry)
	assert.Equal(t, succeed("log", "dump", backup, last), succeed("log", "dump", store, last))
	fail(exitFailure, "neither a backup nor an archive", "export", c.Dir(1), "--stream=audit")
	assert.Contains(t, succeed("restore", store, "--config", write("node.yaml", "dir: restored"), "--until", at(2), "--yes"), at(2))

	assert.Regexp(t, `(?s)1 image, and 4 events in 1 stream.*is sound`, succeed("archive", "verify", store, "--cluster", name))
	fail(exitFailure, "another cluster's", "archive", "verify", store, "--cluster=other")
	fail(exitFailure, "holds no archive", "archive", "verify", filepath.Join(dir, "misspelt"))
	fail(exitFailure, "yet to come", "archive", "prune", store, "--before=2999-01-01", "--yes")
	fail(exitFailure, "not above 0", "archive", "prune", store, "--before=", "--yes")
	fail(exitDeclined, "nothing was changed", "archive", "prune", store, "--before", at(3))
	assert.Equal(t, live, succeed("export", store, "--stream=audit"))
	succeed("archive", "prune", store, "--before", at(3), "--yes")
	fail(exitFailure, "holds only entries", "log", "dump", store, "--from=2")
	fail(exitFailure, fmt.Sprint("--after ", events[1].Cursor), "export", store, "--stream=audit")
	assert.Equal(t, lines[2]+lines[3], succeed("export", store, "--stream=audit", "--after", events[1].Cursor.String()))

	var segment string
	require.NoError(t, filepath.WalkDir(store, func(path string, entry fs.DirEntry, err error) error {
		require.NoError(t, err)
		info, err := entry.Info()
		require.NoError(t, err)
		assert.Zero(t, info.Mode().Perm()&0o077, path)
		if strings.Contains(path, "/log/") {
			segment = path
		}
		return nil
	}))
	require.NoError(t, os.Truncate(segment, 100))
	assert.Contains(t, fail(exitFinding, "is damaged", "archive", "verify", store), segment)
	fail(exitFinding, segment, "log", "dump", store)
	fail(exitFinding, segment, "export", store, "--stream=audit")
	fail(exitFinding, segment, "restore", store, "--config", write("node.yaml", "dir: again"), "--yes")
}
