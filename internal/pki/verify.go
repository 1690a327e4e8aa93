package pki

import (
	"crypto/x509"
	"errors"
	"fmt"
	"time"
)

// ErrUntrusted matches every failure of a check on the other end's certificate.
var ErrUntrusted = errors.New("untrusted")

type untrusted struct{ error }

func (untrusted) Is(target error) bool { return target == ErrUntrusted }
func (u untrusted) Unwrap() error      { return u.error }

func checkTime(certificate *x509.Certificate) error {
	switch now := time.Now(); {
	case now.After(certificate.NotAfter):
		return fmt.Errorf("%s expired at %s; renew it", describe(certificate), certificate.NotAfter.UTC().Format(time.RFC3339))
	case now.Before(certificate.NotBefore):
		return fmt.Errorf("%s is not valid until %s; check the clocks", describe(certificate), certificate.NotBefore.UTC().Format(time.RFC3339))
	}
	return nil
}

// verify checks that an authority in the bundle vouches for a chain.
func (m *material) verify(chain []*x509.Certificate, usage x509.ExtKeyUsage) (proof, error) {
	if len(chain) == 0 {
		return proof{}, errors.New("no certificate was shown")
	}
	options := x509.VerifyOptions{Roots: m.roots, Intermediates: x509.NewCertPool(), KeyUsages: []x509.ExtKeyUsage{usage}}
	for _, intermediate := range chain[1:] {
		options.Intermediates.AddCert(intermediate)
	}
	paths, err := chain[0].Verify(options)
	if err != nil {
		return proof{}, explain(chain[0], err)
	}
	p := proof{chain: chain, usage: usage}
	for _, path := range paths {
		end := path[0].NotAfter
		for _, certificate := range path {
			if certificate.NotAfter.Before(end) {
				end = certificate.NotAfter
			}
		}
		if end.After(p.expires) {
			p.root, p.expires = path[len(path)-1], end
		}
	}
	return p, nil
}

func explain(leaf *x509.Certificate, err error) error {
	invalid, isInvalid := errors.AsType[x509.CertificateInvalidError](err)
	_, isUnknown := errors.AsType[x509.UnknownAuthorityError](err)
	switch {
	case isUnknown:
		return fmt.Errorf("%s is not signed by an authority in ca_file", describe(leaf))
	case isInvalid && invalid.Reason == x509.Expired && checkTime(invalid.Cert) != nil:
		return checkTime(invalid.Cert)
	case isInvalid && invalid.Reason == x509.IncompatibleUsage:
		return fmt.Errorf("%s has the wrong extended key usage; a member's needs serverAuth and clientAuth, and any other clientAuth", describe(leaf))
	}
	return fmt.Errorf("%s is not valid: %w", describe(leaf), err)
}

// verifyMember takes any member of the cluster if want has no name.
func (m *material) verifyMember(chain []*x509.Certificate, usage x509.ExtKeyUsage, want Identity) (proof, error) {
	if len(chain) > 0 {
		switch got, err := IdentityOf(chain[0], want.Cluster); {
		case err != nil:
			return proof{}, err
		case want.Name == "" && got.Role != Member:
			return proof{}, fmt.Errorf("%s is not that of a member of cluster %s", describe(chain[0]), want.Cluster)
		case want.Name != "" && got != want:
			return proof{}, fmt.Errorf("%s is not that of %v", describe(chain[0]), want)
		}
	}
	return m.verify(chain, usage)
}
