package main

import (
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/service"
)

// contents maps the names of a directory's files, which must be private, to what they hold.
func contents(t *testing.T, dir string) map[string]string {
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	files := map[string]string{}
	for _, entry := range entries {
		info, err := entry.Info()
		require.NoError(t, err)
		require.Zero(t, info.Mode()&0o077, entry.Name())
		text, _ := os.ReadFile(filepath.Join(dir, entry.Name())) // a directory counts as empty
		files[entry.Name()] = string(text)
	}
	return files
}

func TestFromInitWithTLSToASnapshot(t *testing.T) {
	t.Parallel()
	first, dir := filepath.Join(t.TempDir(), "first"), filepath.Join(t.TempDir(), "moved")
	out, err := execute(t, "init", "--dir", first, "--nodes", "1", "--tls")
	require.NoError(t, err)
	assert.Contains(t, out, "admin.yaml")
	require.NoError(t, os.Rename(first, dir))
	in := func(name string) string { return filepath.Join(dir, name) }

	_, err = execute(t, "certs", "--dir", in("certs"), "--renew", "--member", "1", "--client", "client")
	require.NoError(t, err)
	entry, err := execute(t, "token", "--principal", "Ops: night shift", "--admin", "--out", in("ops.token"))
	require.NoError(t, err)
	files := contents(t, dir)
	assert.NotContains(t, entry, strings.TrimSpace(files["ops.token"]))
	_, err = execute(t, "token", "--principal", "other", "--out", in("ops.token"))
	require.ErrorIs(t, err, os.ErrExist)
	require.NoError(t, os.WriteFile(in("access.yaml"), []byte(files["access.yaml"]+entry), 0o600))
	common, _, _ := strings.Cut(files["client.yaml"], "  cert_file")
	require.NoError(t, os.WriteFile(in("ops.yaml"), []byte(common+"token_file: ops.token\n"), 0o600))

	config, err := cluster.LoadConfig(in("node-1.yaml"))
	require.NoError(t, err)
	config.Logger = slog.New(slog.NewTextHandler(t.Output(), nil))
	node, err := cluster.Start(t.Context(), config, func() service.ClusteredService { return fixed{} })
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, node.Close()) })
	for _, admin := range []string{"admin.yaml", "ops.yaml"} {
		_, err = execute(t, "snapshot", "--config", in(admin))
		require.NoError(t, err)
	}
	_, err = execute(t, "status", "--config", in("client.yaml"))
	require.NoError(t, err)
	_, err = execute(t, "snapshot", "--config", in("client.yaml"))
	assert.ErrorIs(t, err, client.ErrDenied)

	require.NoError(t, os.WriteFile(in("plain.yaml"), []byte("addresses: ["+node.Status().Address+"]\n"), 0o600))
	_, err = execute(t, "wait", "--config", in("plain.yaml"), "--timeout", "2s")
	require.ErrorContains(t, err, "the node requires TLS")
	assert.NotErrorIs(t, err, client.ErrUnavailable, "no wait mends it")
}

func TestCertsAddsAndRenewsAndOverwritesNoKey(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), "certs")
	certs := func(args string) (string, error) {
		return execute(t, append([]string{"certs", "--dir", dir}, strings.Fields(args)...)...)
	}
	_, err := certs("--member 1")
	require.ErrorContains(t, err, "has no CA; to make one, give --cluster")
	_, err = certs("--cluster a/b --member 1")
	require.ErrorContains(t, err, "TLS needs a cluster name of letters")
	require.NoDirExists(t, dir)
	_, err = certs("--cluster equities --member 1,2,1 --admin alice")
	require.NoError(t, err)
	out, err := certs("--client alice@example.com --days 30")
	require.NoError(t, err)
	assert.Regexp(t, `client-alice@example.com.pem: lockstep://equities/client/alice@example.com, serial [0-9A-F]+, valid until \d{4}-`, out)

	before := contents(t, dir)
	require.Len(t, before, 10)
	for args, want := range map[string]string{
		"--member 3,2":               "member-2.pem or its key exists; use --renew",
		"--renew --member 1,3":       "member-3.pem to renew",
		"--cluster other --member 3": `is that of cluster "equities"`,
		"--cluster equities":         "has a CA already",
		"--member 3 --client ../ca":  `--client: a name has up to 128 letters`,
		"--member 03":                "--member: a member's id is a number from 1",
		"--member 3 --days 0":        "--days is 1 to 3650",
	} {
		_, err := certs(args)
		assert.ErrorContains(t, err, want)
		assert.Equal(t, before, contents(t, dir), args)
	}

	_, err = certs("--renew --member 2")
	require.NoError(t, err)
	after := contents(t, dir)
	assert.NotEqual(t, before["member-2.pem"], after["member-2.pem"])
	after["member-2.pem"] = before["member-2.pem"]
	assert.Equal(t, before, after)
}
