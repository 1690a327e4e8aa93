package pki

import (
	"bytes"
	"cmp"
	"crypto"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"io"
	"log/slog"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep"
)

const testCluster = "equities"

var (
	alice   = Identity{Cluster: testCluster, Role: Client, Name: "alice"}
	discard = slog.New(slog.DiscardHandler)
)

func member(id lockstep.MemberID) Identity { return MemberIdentity(testCluster, id) }

func newAuthority(t *testing.T) *Authority {
	a, err := NewAuthority(t.TempDir(), testCluster)
	require.NoError(t, err)
	return a
}

func (a *Authority) files(t *testing.T, id Identity, life time.Duration) lockstep.TLS {
	_, err := a.Issue(id, life)
	require.NoError(t, err)
	return FilesIn(a.dir, id)
}

// load takes any certificate, as a client does, so that it can be shown where it does not belong.
func load(t *testing.T, files lockstep.TLS) *Keys {
	k, err := Load(files, Identity{Cluster: testCluster}, discard)
	require.NoError(t, err)
	return k
}

// counted counts the writes to a connection.
type counted struct {
	net.Conn
	writes *atomic.Int64
}

func (c counted) Write(p []byte) (int, error) {
	c.writes.Add(1)
	return c.Conn.Write(p)
}

// meet returns the ends of a connection, and the error of the end that dialled.
func meet(t *testing.T, from, to *Keys, want lockstep.MemberID) (dialled, accepted *Conn, err error) {
	near, far := net.Pipe()
	t.Cleanup(func() { _, _ = near.Close(), far.Close() })
	done := make(chan struct{})
	go func() {
		defer close(done)
		accepted, _ = to.Accept(far)
	}()
	dialled, err = from.Connect(counted{near, new(atomic.Int64)}, want)
	<-done
	return dialled, accepted, err
}

func TestEachEndChecksWhoTheOtherIs(t *testing.T) {
	a := newAuthority(t)
	one, two, client := load(t, a.files(t, member(1), time.Hour)), load(t, a.files(t, member(2), time.Hour)), load(t, a.files(t, alice, time.Hour))
	namesake := load(t, a.files(t, Identity{Cluster: testCluster, Role: Admin, Name: "1"}, time.Hour))
	foreign := load(t, a.files(t, MemberIdentity("other", 3), time.Hour))
	forgedFiles := newAuthority(t).files(t, member(1), time.Hour)
	forgedFiles.CAFile = one.files.CAFile
	forged, anonymous := load(t, forgedFiles), load(t, lockstep.TLS{CAFile: one.files.CAFile})

	for name, c := range map[string]struct {
		keys *Keys
		as   lockstep.MemberID
		want bool
	}{
		"itself": {one, 1, true}, "another member": {one, 3, false}, "a client": {client, 1, false}, "an admin named 1": {namesake, 1, false},
		"another cluster's": {foreign, 3, false}, "another authority's": {forged, 1, false}, "nobody": {anonymous, 1, false},
	} {
		_, accepted, err := meet(t, c.keys, two, 2)
		require.NoError(t, err)
		assert.Equal(t, c.want, accepted.VerifyMember(c.as) == nil, "accepting %s", name)
		if c.keys == anonymous {
			continue
		}
		_, accepted, err = meet(t, two, c.keys, c.as)
		assert.Equal(t, c.want, err == nil, "dialling %s", name)
		assert.Equal(t, c.want, accepted != nil, "%s is shown a certificate", name)
		_, _, err = meet(t, client, c.keys, 0)
		assert.Equal(t, c.keys == one, err == nil, "a client dialling %s", name)
	}
}

func TestAnExpiredCertificateIsNamed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newAuthority(t)
		brief, lasting, client := load(t, a.files(t, member(1), time.Hour)), load(t, a.files(t, member(2), DefaultLife)), load(t, a.files(t, alice, time.Hour))
		time.Sleep(2 * time.Hour)
		_, _, err := meet(t, lasting, brief, 1)
		assert.ErrorIs(t, err, ErrUntrusted)
		assert.EqualError(t, err, `the certificate "lockstep://equities/member/1" expired at 2000-01-01T01:00:00Z; renew it`)
		_, accepted, _ := meet(t, brief, lasting, 2)
		assert.ErrorContains(t, accepted.VerifyMember(1), "expired at")
		_, accepted, _ = meet(t, client, lasting, 0)
		_, err = accepted.VerifyClient()
		assert.ErrorContains(t, err, `client/alice" expired at`)
		_, err = Load(client.files, alice, discard)
		assert.ErrorContains(t, err, "client-alice.pem: the certificate")
	})
}

func TestFilesThatAreHalfWrittenKeepTheLastGoodOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newAuthority(t)
		files := a.files(t, member(1), time.Hour)
		var log strings.Builder
		k, err := Load(files, member(1), slog.New(slog.NewTextHandler(&log, nil)))
		require.NoError(t, err)
		good := k.value.Get()
		for _, path := range []string{files.CAFile, files.CertFile, files.KeyFile} {
			whole, err := os.ReadFile(path)
			require.NoError(t, err)
			broken := [][]byte{nil, whole[:len(whole)/2], whole[:len(whole)-10]}
			if path != files.KeyFile {
				broken = append(broken, slices.Concat(whole, whole[:100]))
			}
			for _, text := range broken {
				require.NoError(t, os.WriteFile(path, text, 0o600))
				assert.Same(t, good, k.value.Get())
			}
			require.NoError(t, os.Remove(path))
			log.Reset()
			assert.Same(t, good, k.value.Get())
			assert.Same(t, good, k.value.Get())
			assert.Equal(t, 1, strings.Count(log.String(), filepath.Base(path)+": no such file"), "it is said once")
			require.NoError(t, os.WriteFile(path, whole, 0o600))
		}
		_, err = a.Renew(member(1), 2*time.Hour)
		require.NoError(t, err)
		assert.Equal(t, 2*time.Hour, time.Until(k.Expires()))
	})
}

// Another PKI has intermediates, other keys, name constraints and names of its own.
func TestCertificatesFromAnotherPKIWork(t *testing.T) {
	sign := func(template, parent *x509.Certificate, parentKey crypto.Signer) (*x509.Certificate, crypto.Signer) {
		public, key, _ := ed25519.GenerateKey(nil)
		template.NotAfter, template.BasicConstraintsValid = time.Now().Add(time.Hour), true
		if parent == nil {
			parentKey = key
		}
		der, err := x509.CreateCertificate(rand.Reader, template, cmp.Or(parent, template), public, parentKey)
		require.NoError(t, err)
		certificate, err := x509.ParseCertificate(der)
		require.NoError(t, err)
		return certificate, key
	}
	root, rootKey := sign(&x509.Certificate{Subject: pkix.Name{CommonName: "root"}, IsCA: true}, nil, nil)
	issuer, issuerKey := sign(&x509.Certificate{Subject: pkix.Name{CommonName: "issuer"}, IsCA: true, PermittedDNSDomains: []string{"example"}}, root, rootKey)
	issue := func(usage []x509.ExtKeyUsage, names ...string) lockstep.TLS {
		template := &x509.Certificate{DNSNames: []string{"node1.example"}, ExtKeyUsage: usage}
		for _, name := range names {
			uri, err := url.Parse(name)
			require.NoError(t, err)
			template.URIs = append(template.URIs, uri)
		}
		leaf, key := sign(template, issuer, issuerKey)
		der, err := x509.MarshalPKCS8PrivateKey(key)
		require.NoError(t, err)
		files := FilesIn(t.TempDir(), alice)
		require.NoError(t, os.WriteFile(files.CAFile, append([]byte("# our root\r\n"), bytes.ReplaceAll(encode("CERTIFICATE", root.Raw), []byte("\n"), []byte("\r\n"))...), 0o600))
		require.NoError(t, os.WriteFile(files.CertFile, slices.Concat(encode("CERTIFICATE", leaf.Raw), encode("CERTIFICATE", issuer.Raw)), 0o600))
		require.NoError(t, os.WriteFile(files.KeyFile, encode("PRIVATE KEY", der), 0o600))
		return files
	}
	both := []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth}
	node, err := Load(issue(both, "spiffe://example/node", "lockstep://other/member/2", "lockstep://equities/member/1"), member(1), discard)
	require.NoError(t, err)
	_, accepted, err := meet(t, load(t, issue(both[1:], "lockstep://equities/client/Zo%C3%AB%20B")), node, 1)
	require.NoError(t, err)
	certificate, err := accepted.VerifyClient()
	require.NoError(t, err)
	id, err := IdentityOf(certificate, testCluster)
	require.NoError(t, err)
	assert.Equal(t, Identity{Cluster: testCluster, Role: Client, Name: "Zoë B"}, id)

	for want, files := range map[string]lockstep.TLS{
		"needs serverAuth and clientAuth": issue(both[:1], "lockstep://equities/member/1"),
		"has two names":                   issue(both, "lockstep://equities/member/1", "lockstep://equities/admin/root"),
		"does not name one member":        issue(both, "lockstep://equities/member/1?x"),
		"is not that of":                  issue(both, "lockstep://equities/member/01"),
	} {
		_, err := Load(files, member(1), discard)
		assert.ErrorContains(t, err, want)
	}
}

func TestPartsAndRecordsAreGatheredWithoutAllocation(t *testing.T) {
	a := newAuthority(t)
	from, to, err := meet(t, load(t, a.files(t, member(1), time.Hour)), load(t, a.files(t, member(2), time.Hour)), 2)
	require.NoError(t, err)
	writes := from.Conn.(counted).writes
	sent := make([]byte, 300<<10)
	_, _ = rand.Read(sent)
	parts := func(w io.Writer) (err error) {
		for part := range slices.Chunk(sent[:50_000], 100) {
			_, err = w.Write(part)
		}
		return err
	}
	got := make(chan []byte)
	go func() {
		text := make([]byte, 50_000+len(sent))
		_, _ = io.ReadFull(to, text)
		got <- text
		_, _ = io.Copy(io.Discard, to.Conn)
	}()
	writes.Store(0)
	require.NoError(t, from.Gather(parts))
	assert.EqualValues(t, 1, writes.Swap(0), "for 500 parts")
	n, err := from.Write(sent)
	require.NoError(t, err)
	assert.Len(t, sent, n)
	assert.EqualValues(t, 3, writes.Load(), "for 19 records")
	assert.True(t, bytes.Equal(slices.Concat(sent[:50_000], sent), <-got))

	// Under the race detector a sync.Pool drops some of what it is given.
	if !testing.Short() {
		assert.Zero(t, testing.AllocsPerRun(20, func() {
			_ = from.Gather(parts)
			_, _ = from.Write(sent)
			_, _ = from.Write(sent[:100])
		}))
	}

	require.NoError(t, to.Close())
	assert.Error(t, from.Gather(parts))
	_, err = from.Write(sent[:1])
	assert.Error(t, err, "nothing follows records that were lost")
}
