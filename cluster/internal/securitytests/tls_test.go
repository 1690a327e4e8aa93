package securitytests

import (
	"crypto/tls"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/pki"
	"github.com/lockstep-rsm/lockstep/internal/private"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
)

func TestTLSOnOneSideOnlyIsSaidAtOnce(t *testing.T) {
	t.Parallel()
	configs, secure, log := initialized(t, cluster.InitTLS, 2)
	configs[1].TLS, configs[1].AccessFile = cluster.TLS{}, ""
	for _, config := range configs {
		startNode(t.Context(), t, config)
	}
	plain := client.Config{Addresses: secure.Addresses[:1]}
	assert.ErrorContains(t, dialError(t, plain), "the node requires TLS, and the client's config has no tls section")
	secure.Addresses = secure.Addresses[1:]
	err := dialError(t, secure)
	assert.ErrorIs(t, err, client.ErrUntrusted)
	assert.ErrorContains(t, err, "does not speak TLS")

	for _, line := range []string{`cannot connect to member 1" member=2`, `cannot connect to member 2" member=1`, "the accepting end requires TLS", "the dialling end speaks TLS"} {
		awaitWarning(t, log, line, nil)
	}
}

func TestOnlyTLS13IsSpoken(t *testing.T) {
	t.Parallel()
	configs, _, _ := initialized(t, cluster.InitTLS, 2)
	startNode(t.Context(), t, configs[0])
	for _, address := range []string{configs[0].Members[0].ClientAddress, configs[0].Members[0].PeerAddress} {
		_, err := tls.Dial("tcp", address, &tls.Config{InsecureSkipVerify: true, MaxVersion: tls.VersionTLS12})
		assert.ErrorContains(t, err, "protocol version not supported")
		conn, err := tls.Dial("tcp", address, &tls.Config{InsecureSkipVerify: true})
		require.NoError(t, err)
		require.NoError(t, conn.Close())
	}
}

func TestAClientTrustsOnlyItsOwnCluster(t *testing.T) {
	t.Parallel()
	r := startRig(t, 1, nil)
	otherName, otherAuthority := r.ClientConfig(), r.ClientConfig()
	otherName.Cluster = "other"
	otherAuthority.TLS.CAFile = issue(t, t.TempDir(), r.identity(pki.Client, "alice"), time.Hour).CAFile
	for want, config := range map[string]client.Config{"is not that of a member of cluster other": otherName, "is not signed by an authority in ca_file": otherAuthority} {
		err := dialError(t, config)
		assert.ErrorIs(t, err, client.ErrUntrusted)
		assert.ErrorContains(t, err, want)
	}
}

func TestANodeStartsOnlyWithItsOwnGoodCertificate(t *testing.T) {
	t.Parallel()
	configs, clients, _ := initialized(t, cluster.InitTLS, 2)
	own, self := configs[0].TLS, pki.MemberIdentity(clients.Cluster, 1)
	exposed := issue(t, t.TempDir(), self, time.Hour)
	require.NoError(t, os.Chmod(exposed.KeyFile, 0o644))
	foreign := issue(t, t.TempDir(), self, time.Hour)
	foreign.CAFile = own.CAFile
	for want, files := range map[string]cluster.TLS{
		`member/2" is not that of lockstep://`:  configs[1].TLS,
		`client/client" is not that of`:         clients.TLS,
		"are no pair":                           {CAFile: own.CAFile, CertFile: own.CertFile, KeyFile: configs[1].TLS.KeyFile},
		"expired at":                            issue(t, t.TempDir(), self, -time.Minute),
		"is not signed by an authority":         foreign,
		"mode 0644 gives other users access":    exposed,
		"no such file":                          {CAFile: own.CAFile + "x", CertFile: own.CertFile, KeyFile: own.KeyFile},
		"member-1.key holds no certificate":     {CAFile: own.CAFile, CertFile: own.KeyFile, KeyFile: own.KeyFile},
		"tls.key_file: it is required":          {CAFile: own.CAFile, CertFile: own.CertFile},
		"tls.ca_file: it is required with TLS":  {CertFile: own.CertFile, KeyFile: own.KeyFile},
		"tls.cert_file: it is required, along ": {CAFile: own.CAFile},
	} {
		configs[0].TLS = files
		assert.ErrorContains(t, startError(t.Context(), t, configs[0]), want)
	}
}

func TestMembersThatMoveKeepTheirCertificates(t *testing.T) {
	t.Parallel()
	configs, clients, _ := initialized(t, cluster.InitTLS, 2)
	moved := slices.Clone(configs[0].Members)
	moved[0].ID, moved[1].ID = moved[1].ID, moved[0].ID
	for _, config := range configs {
		config.Members = moved
		startNode(t.Context(), t, config)
	}
	assert.Equal(t, "client", principalOf(t, dial(t, clients)))
}

// It follows the steps of docs/security.md. The failover at the end has every kind of connection made anew.
func TestTheAuthorityIsReplacedWithoutARestart(t *testing.T) {
	t.Parallel()
	r := startRig(t, 3, nil)
	var clientLog testkit.Log
	config := r.ConfigAs("alice")
	config.Logger = clientLog.Logger(slog.LevelDebug)
	s := dial(t, config)

	holders, fresh := []pki.Identity{r.identity(pki.Client, "alice")}, t.TempDir()
	for _, id := range r.Members() {
		holders = append(holders, pki.MemberIdentity(config.Cluster, id))
	}
	oldCA, newCA := read(t, config.TLS.CAFile), read(t, issue(t, fresh, holders[0], time.Hour).CAFile)
	outdated := r.ConfigAs("outdated")
	replace := func(path, text string) { require.NoError(t, private.Replace(path, []byte(text))) }
	replace(config.TLS.CAFile, oldCA+newCA)

	everyoneAnswers := func() {
		status, err := client.Status(t.Context(), outdated)
		require.NoError(t, err)
		require.False(t, slices.ContainsFunc(status.Members, func(m client.MemberStatus) bool { return m.Role == client.Unreachable }))
	}
	for _, holder := range holders {
		replace(pki.FilesIn(r.certsDir(), holder).KeyFile, read(t, issue(t, fresh, holder, time.Hour).KeyFile))
	}
	awaitWarning(t, &r.log, "member-3.key are no pair", everyoneAnswers)
	for _, holder := range holders {
		replace(pki.FilesIn(r.certsDir(), holder).CertFile, read(t, pki.FilesIn(fresh, holder).CertFile))
	}
	replace(config.TLS.CAFile, newCA)
	testkit.Await(t, "no node takes the old authority's certificate", func() bool {
		_, err := client.Status(t.Context(), outdated)
		return err != nil && strings.Count(err.Error(), "refused by") == len(r.Members())
	})

	r.Stop(r.Leader())
	assert.Equal(t, "alice", principalOf(t, s))
	assert.Contains(t, clientLog.String(), "reloaded the TLS files")
}

func TestASessionOutlastsBadCredentialsAndSaysSo(t *testing.T) {
	t.Parallel()
	r := startRig(t, 1, nil)
	var log testkit.Log
	config := withToken(t, r.anonymous(), bobsToken)
	config.Logger = log.Logger(slog.LevelDebug)
	s := dial(t, config)
	write(t, config.TokenFile, bobsToken+" of last year")
	r.Restart(1)
	awaitWarning(t, &log, "the token is not known", nil)
	write(t, config.TokenFile, bobsToken)
	assert.Equal(t, "bob", principalOf(t, s))
}

func TestAReaderSaysSoToo(t *testing.T) {
	t.Parallel()
	r := startRig(t, 1, func(c *cluster.Config) {
		c.Access.Streams = []cluster.StreamRule{{Principals: []string{"*"}, Read: []string{"fills/{principal}"}}}
	})
	var log testkit.Log
	config := withToken(t, r.anonymous(), bobsToken)
	config.Logger = log.Logger(slog.LevelDebug)
	reader, err := client.NewReader(config)
	require.NoError(t, err)
	defer reader.Close()
	_, err = reader.CursorAt(t.Context(), "fills/bob", time.Now())
	require.NoError(t, err)

	write(t, config.TokenFile, bobsToken+" of last year")
	r.Restart(1)
	result := make(chan error, 1)
	go func() {
		_, err := reader.CursorAt(t.Context(), "fills/alice", time.Now())
		result <- err
	}()
	awaitWarning(t, &log, "the token is not known", nil)
	write(t, config.TokenFile, bobsToken)
	assert.ErrorContains(t, <-result, "may not read the stream")
}

func TestACertificateThatExpiresIsNamedOnEverySide(t *testing.T) {
	t.Parallel()
	configs, clients, log := initialized(t, cluster.InitTLS, 1)
	authority, err := pki.OpenAuthority(filepath.Dir(clients.TLS.CAFile))
	require.NoError(t, err)
	startNode(t.Context(), t, configs[0])
	renew := func(life time.Duration) {
		_, err := authority.Renew(pki.MemberIdentity(clients.Cluster, 1), life)
		require.NoError(t, err)
	}
	// A machine too busy to load it within its life is given another.
	for life := 2 * time.Second; err == nil; life *= 2 {
		require.Less(t, life, patience)
		renew(life)
		for end := time.Now().Add(life + time.Second); err == nil && time.Now().Before(end); time.Sleep(50 * time.Millisecond) {
			_, err = client.Status(t.Context(), clients)
		}
	}
	err = dialError(t, clients)
	assert.ErrorIs(t, err, client.ErrUntrusted)
	assert.ErrorContains(t, err, `member/1" expired at`)
	awaitWarning(t, log, "the node's certificate has expired", nil)

	renew(time.Hour)
	testkit.Await(t, "the renewal is in use", func() bool { return dialError(t, clients) == nil })
}
