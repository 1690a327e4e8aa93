package pki

import (
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/internal/private"
)

// certify makes an authority's certificate, for the key of an existing one.
func certify(t *testing.T, subject, issuer *Authority, life time.Duration) []byte {
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: subject.certificate.Subject.CommonName}, SubjectKeyId: subject.certificate.SubjectKeyId,
		NotAfter: time.Now().Add(life), IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, issuer.certificate, subject.key.Public(), issuer.key)
	require.NoError(t, err)
	return encode("CERTIFICATE", der)
}

func TestAnOpenConnectionLastsAsLongAsItsWholeChain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		root, intermediate := newAuthority(t), newAuthority(t)
		nodeFiles, clientFiles := root.files(t, member(1), DefaultLife), intermediate.files(t, alice, DefaultLife)
		nodeFiles.CAFile, clientFiles.CAFile = filepath.Join(t.TempDir(), "ca.pem"), nodeFiles.CAFile
		trust := func(life time.Duration) {
			require.NoError(t, private.Replace(nodeFiles.CAFile, certify(t, root, root, life)))
		}
		trust(time.Hour)
		leaf, err := os.ReadFile(clientFiles.CertFile)
		require.NoError(t, err)
		require.NoError(t, private.Replace(clientFiles.CertFile, slices.Concat(leaf, certify(t, intermediate, root, 3*time.Hour))))
		node := load(t, nodeFiles)
		_, accepted, err := meet(t, load(t, clientFiles), node, 1)
		require.NoError(t, err)
		_, err = accepted.VerifyClient()
		require.NoError(t, err)
		require.NoError(t, accepted.Recheck())

		time.Sleep(2 * time.Hour)
		require.ErrorIs(t, accepted.Recheck(), ErrUntrusted, "the root has expired")
		trust(DefaultLife)
		node.Refresh()
		require.NoError(t, accepted.Recheck(), "the root has been renewed")
		time.Sleep(2 * time.Hour)
		require.ErrorContains(t, accepted.Recheck(), "expired at 2000-01-01T03:00:00Z")
	})
}
