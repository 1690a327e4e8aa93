package pki

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/private"
)

const (
	// DefaultLife is that of a certificate, unless its issuer is told otherwise.
	DefaultLife   = 365 * 24 * time.Hour
	authorityLife = 10 * DefaultLife
	// backdating lets a machine whose clock is behind take a new certificate.
	backdating = time.Hour
)

// FilesIn is where an authority in dir puts an identity's files.
func FilesIn(dir string, id Identity) lockstep.TLS {
	base := filepath.Join(dir, string(id.Role)+"-"+id.Name)
	return lockstep.TLS{CAFile: filepath.Join(dir, "ca.pem"), CertFile: base + ".pem", KeyFile: base + ".key"}
}

func authorityFiles(dir string) (certificate, key string) {
	return filepath.Join(dir, "ca.pem"), filepath.Join(dir, "ca.key")
}

var fileName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._@-]{0,127}$`)

// CheckName refuses an identity that an Authority cannot issue. Its name becomes part of a file's.
func CheckName(id Identity) error {
	if n, err := strconv.ParseUint(id.Name, 10, 63); id.Role == Member && (err != nil || n == 0 || strconv.FormatUint(n, 10) != id.Name) {
		return fmt.Errorf("a member's id is a number from 1, not %q", id.Name)
	}
	if !fileName.MatchString(id.Name) {
		return fmt.Errorf("a name has up to 128 letters, digits and . _ @ -, and starts with a letter or digit; %q does not fit", id.Name)
	}
	return nil
}

// Authority issues one cluster's certificates into its directory.
type Authority struct {
	Cluster     string
	dir         string
	certificate *x509.Certificate
	key         crypto.Signer
}

// HasAuthority reports whether dir holds an authority, or a part of one.
func HasAuthority(dir string) bool {
	certificate, key := authorityFiles(dir)
	return exists(certificate) || exists(key)
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// NewAuthority writes ca.pem and ca.key, and overwrites neither.
func NewAuthority(dir, cluster string) (*Authority, error) {
	if err := CheckClusterName(cluster); err != nil {
		return nil, err
	}
	if HasAuthority(dir) {
		return nil, fmt.Errorf("%s holds a CA: %w", dir, fs.ErrExist)
	}
	if err := private.MkdirAll(dir); err != nil {
		return nil, err
	}
	certFile, keyFile := authorityFiles(dir)
	key, err := newKey(keyFile)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		// Two of a cluster's authorities share a bundle during a rotation, so their names differ.
		Subject: pkix.Name{CommonName: "Lockstep CA " + rand.Text()[:8]}, URIs: []*url.URL{{Scheme: scheme, Host: cluster}},
		NotBefore: time.Now().Add(-backdating), NotAfter: time.Now().Add(authorityLife),
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err == nil {
		err = private.Create(certFile, encode("CERTIFICATE", der))
	}
	if err != nil {
		return nil, err
	}
	return OpenAuthority(dir)
}

// OpenAuthority reads what NewAuthority wrote. Its ca.pem may since have become a bundle.
func OpenAuthority(dir string) (*Authority, error) {
	certFile, keyFile := authorityFiles(dir)
	certificate, key, err := readPair(certFile, keyFile)
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(certificate.URIs, func(uri *url.URL) bool { return uri.Scheme == scheme })
	if i < 0 || !certificate.IsCA {
		return nil, fmt.Errorf("%s is not a CA that \"lockstep certs\" made", certFile)
	}
	if err := checkTime(certificate); err != nil {
		return nil, fmt.Errorf("%s: %w", certFile, err)
	}
	return &Authority{Cluster: certificate.URIs[i].Host, dir: dir, certificate: certificate, key: key}, nil
}

// readPair finds the certificate that a key belongs to.
func readPair(certFile, keyFile string) (*x509.Certificate, crypto.Signer, error) {
	certText, certErr := private.Read(certFile, false)
	keyText, keyErr := private.Read(keyFile, true)
	if err := errors.Join(certErr, keyErr); err != nil {
		return nil, nil, err
	}
	certificates, err := parseCertificates(certFile, certText)
	for _, certificate := range certificates {
		var pair tls.Certificate
		pair, err = tls.X509KeyPair(encode("CERTIFICATE", certificate.Raw), keyText)
		if err == nil {
			return certificate, pair.PrivateKey.(crypto.Signer), nil
		}
	}
	return nil, nil, fmt.Errorf("%s and %s are no pair: %w", certFile, keyFile, err)
}

// Has reports whether an identity has a file in the directory.
func (a *Authority) Has(id Identity) bool {
	files := FilesIn(a.dir, id)
	return exists(files.CertFile) || exists(files.KeyFile)
}

// Issue writes a new key and its certificate, and overwrites neither.
func (a *Authority) Issue(id Identity, life time.Duration) (*x509.Certificate, error) {
	if err := CheckName(id); err != nil {
		return nil, err
	}
	files := FilesIn(a.dir, id)
	if a.Has(id) {
		return nil, fmt.Errorf("%s: %w", files.KeyFile, fs.ErrExist)
	}
	key, err := newKey(files.KeyFile)
	if err != nil {
		return nil, err
	}
	return a.sign(id, key.Public(), life, private.Create)
}

// Renew replaces a certificate with a later one for the same key. Only one file changes, so whoever
// reloads them never sees a mismatched pair.
func (a *Authority) Renew(id Identity, life time.Duration) (*x509.Certificate, error) {
	if err := CheckName(id); err != nil {
		return nil, err
	}
	files := FilesIn(a.dir, id)
	_, key, err := readPair(files.CertFile, files.KeyFile)
	if err != nil {
		return nil, err
	}
	return a.sign(id, key.Public(), life, private.Replace)
}

func (a *Authority) sign(id Identity, key crypto.PublicKey, life time.Duration, write func(string, []byte) error) (*x509.Certificate, error) {
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: fmt.Sprintf("%.64s", string(id.Role)+" "+id.Name)}, URIs: []*url.URL{id.uri()},
		NotBefore: time.Now().Add(-backdating), NotAfter: time.Now().Add(min(life, time.Until(a.certificate.NotAfter))),
		BasicConstraintsValid: true, KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}
	if id.Role == Member {
		template.ExtKeyUsage = append(template.ExtKeyUsage, x509.ExtKeyUsageServerAuth)
		template.DNSNames = []string{ServerName(id.Cluster)}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, a.certificate, key, a.key)
	if err == nil {
		err = write(FilesIn(a.dir, id).CertFile, encode("CERTIFICATE", der))
	}
	if err != nil {
		return nil, err
	}
	return x509.ParseCertificate(der)
}

func newKey(path string) (crypto.Signer, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	der, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, err
	}
	return key, private.Create(path, encode("PRIVATE KEY", der))
}

func encode(kind string, der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})
}
