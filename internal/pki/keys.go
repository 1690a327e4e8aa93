package pki

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/private"
	"github.com/lockstep-rsm/lockstep/internal/settings"
)

// Validate checks the "tls" section of a config, if it has one.
func Validate(f lockstep.TLS, cluster string, needsCertificate bool) error {
	switch {
	case f == lockstep.TLS{}:
		return nil
	case f.CAFile == "":
		return settings.Bad("tls.ca_file", "it is required with TLS")
	case f.CertFile == "" && (needsCertificate || f.KeyFile != ""):
		return settings.Bad("tls.cert_file", "it is required, along with key_file")
	case f.KeyFile == "" && f.CertFile != "":
		return settings.Bad("tls.key_file", "it is required, along with cert_file")
	case cluster == "":
		return settings.Bad("cluster", "a name is required with TLS, since certificates are checked against it")
	}
	if err := CheckClusterName(cluster); err != nil {
		return settings.Bad("cluster", "%v", err)
	}
	return nil
}

// Resolve makes paths, where they are set and relative, start from a config file's directory. They
// become absolute, since they are read again later, when the process may have changed its directory.
func Resolve(configFile string, paths ...*string) (err error) {
	for _, path := range paths {
		if *path != "" && !filepath.IsAbs(*path) {
			if *path, err = filepath.Abs(filepath.Join(filepath.Dir(configFile), *path)); err != nil {
				return err
			}
		}
	}
	return nil
}

// Keys is one end's certificate, and whom it trusts. Each handshake uses the files as they are then.
type Keys struct {
	files lockstep.TLS
	// self is what a node's certificate must say. A client's has only the cluster.
	self  Identity
	value *private.Reloader[material]

	// A node sets these two; see checkMember.
	checkRevoked func(*x509.Certificate) error
	isRemoved    atomic.Pointer[func(lockstep.MemberID) bool]
}

type material struct {
	// roots is a pool of the authorities.
	roots       *x509.CertPool
	authorities []*x509.Certificate
	own         tls.Certificate
	// expires is when the first certificate of a node's own chain does.
	expires time.Time
}

// Load returns nil if no files are named.
func Load(files lockstep.TLS, self Identity, logger *slog.Logger) (*Keys, error) {
	if files == (lockstep.TLS{}) {
		return nil, nil
	}
	k := &Keys{files: files, self: self}
	sources := []private.File{{Path: files.CAFile}}
	if files.CertFile != "" {
		sources = append(sources, private.File{Path: files.CertFile}, private.File{Path: files.KeyFile, Secret: true})
	}
	var err error
	if k.value, err = private.NewReloader("the TLS files", logger, k.parse, sources...); err != nil {
		return nil, fmt.Errorf("tls: %w", err)
	}
	return k, nil
}

// Expires is when a node's certificate ceases to be valid, as the files are now.
func (k *Keys) Expires() time.Time { return k.value.Get().expires }

func (k *Keys) parse(contents [][]byte) (*material, error) {
	authorities, err := parseCertificates(k.files.CAFile, contents[0])
	if err != nil {
		return nil, err
	}
	m := &material{roots: x509.NewCertPool(), authorities: authorities}
	for _, authority := range authorities {
		m.roots.AddCert(authority)
	}
	if k.files.CertFile == "" {
		return m, nil
	}
	chain, err := parseCertificates(k.files.CertFile, contents[1])
	if err != nil {
		return nil, err
	}
	if m.own, err = tls.X509KeyPair(contents[1], contents[2]); err != nil {
		return nil, fmt.Errorf("%s and %s are no pair: %w", k.files.CertFile, k.files.KeyFile, err)
	}
	err = checkTime(chain[0])
	// A client's certificate may come from an authority that only the nodes know.
	if err == nil && k.self.Role == Member {
		m.expires, err = m.checkOwn(chain, k.self)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", k.files.CertFile, err)
	}
	return m, nil
}

// checkOwn judges a node's certificate as its peers will, at either end of a connection.
func (m *material) checkOwn(chain []*x509.Certificate, self Identity) (_ time.Time, err error) {
	var p proof
	for _, usage := range []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth} {
		p, err = m.verifyMember(chain, usage, self)
		if err != nil {
			break
		}
	}
	return p.expires, err
}

// parseCertificates refuses a file that ends within a certificate, as one does while it is written.
func parseCertificates(path string, text []byte) (certificates []*x509.Certificate, err error) {
	begun := bytes.Count(text, []byte("-----BEGIN"))
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		begun--
		if block.Type != "CERTIFICATE" {
			continue
		}
		certificate, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		certificates = append(certificates, certificate)
	}
	switch {
	case begun > 0:
		return nil, fmt.Errorf("%s is cut short or damaged", path)
	case len(certificates) == 0:
		return nil, errors.New(path + " holds no certificate in PEM")
	}
	return certificates, nil
}
