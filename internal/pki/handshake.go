package pki

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"slices"
	"strconv"

	"github.com/lockstep-rsm/lockstep"
)

// The first byte of a TLS connection, either way, is one of these. No first byte of ours is.
const (
	recordAlert     = 21
	recordHandshake = 22
)

// LooksLikeTLS judges a connection by its first byte.
func LooksLikeTLS(first byte) bool { return first == recordHandshake || first == recordAlert }

// NotTLS is the error of a handshake with an end that speaks in the clear.
type NotTLS struct {
	// Said reads everything that the other end sends, from its first byte.
	Said io.Reader
}

func (*NotTLS) Error() string { return "the other end does not speak TLS" }

// There are no session tickets, so every connection proves itself against the files as they are now.
func baseConfig() *tls.Config {
	return &tls.Config{MinVersion: tls.VersionTLS13, SessionTicketsDisabled: true, DynamicRecordSizingDisabled: true}
}

// Connect runs a handshake with a member, or with any member of the cluster if that is 0. This end's
// certificate is shown only to a node that has passed. The caller sets deadlines, and closes raw on an error.
func (k *Keys) Connect(raw net.Conn, member lockstep.MemberID) (*Conn, error) {
	m, want := k.value.Get(), Identity{Cluster: k.self.Cluster}
	if member != 0 {
		want = MemberIdentity(k.self.Cluster, member)
	}
	config := baseConfig()
	// This turns off the check of a host name, and with it that of the chain. VerifyConnection stands in for both.
	config.InsecureSkipVerify = true
	config.VerifyConnection = func(state tls.ConnectionState) error {
		if _, err := m.verifyMember(state.PeerCertificates, x509.ExtKeyUsageServerAuth, want); err != nil {
			return untrusted{err}
		}
		return nil
	}
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &m.own, nil }
	return k.handshake(raw, tls.Client, config)
}

// Accept runs a handshake with a stranger, who has then proved to hold the key of its certificate, if
// it showed one, and nothing more. Call VerifyMember or VerifyClient next: they come after the handshake
// so that a refusal can say why, which a TLS alert cannot.
func (k *Keys) Accept(raw net.Conn) (*Conn, error) {
	config := baseConfig()
	config.ClientAuth = tls.RequestClientCert
	config.GetCertificate = func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return &k.value.Get().own, nil }
	return k.handshake(raw, tls.Server, config)
}

func (k *Keys) handshake(raw net.Conn, end func(net.Conn, *tls.Config) *tls.Conn, config *tls.Config) (*Conn, error) {
	c := &Conn{Conn: raw, keys: k, records: records{Conn: raw}}
	c.tls = end(&c.records, config)
	if err := c.tls.Handshake(); err != nil {
		return nil, err
	}
	return c, nil
}

// VerifyMember checks that an accepted connection comes from a member.
func (c *Conn) VerifyMember(member lockstep.MemberID) error {
	want := MemberIdentity(c.keys.self.Cluster, member)
	if _, err := c.keys.value.Get().verifyMember(c.tls.ConnectionState().PeerCertificates, x509.ExtKeyUsageClientAuth, want); err != nil {
		return untrusted{err}
	}
	return nil
}

// Member is the one that an accepted connection has proved to come from, or 0.
func (c *Conn) Member() lockstep.MemberID {
	chain := c.tls.ConnectionState().PeerCertificates
	if len(chain) == 0 {
		return 0
	}
	identity, _ := IdentityOf(chain[0], c.keys.self.Cluster)
	id, err := strconv.ParseUint(identity.Name, 10, 64)
	if identity.Role != Member || err != nil || c.VerifyMember(lockstep.MemberID(id)) != nil {
		return 0
	}
	return lockstep.MemberID(id)
}

// VerifyClient returns the certificate of an accepted connection, or nil if it showed none.
func (c *Conn) VerifyClient() (*x509.Certificate, error) {
	chain := c.tls.ConnectionState().PeerCertificates
	if len(chain) == 0 {
		return nil, nil
	}
	if _, err := c.keys.value.Get().verify(chain, x509.ExtKeyUsageClientAuth); err != nil {
		return nil, untrusted{err}
	}
	switch id, err := IdentityOf(chain[0], c.keys.self.Cluster); {
	case err != nil:
		return nil, untrusted{err}
	case id.Role == Member:
		return nil, untrusted{errors.New(describe(chain[0]) + " is a member's, and no client's")}
	}
	return chain[0], nil
}

// Read looks at the first byte that comes, before crypto/tls swallows it.
func (r *records) Read(p []byte) (int, error) {
	n, err := r.Conn.Read(p)
	if !r.sawFirstByte && n > 0 {
		r.sawFirstByte = true
		if !LooksLikeTLS(p[0]) {
			return 0, &NotTLS{Said: io.MultiReader(bytes.NewReader(slices.Clone(p[:n])), r.Conn)}
		}
	}
	return n, err
}
