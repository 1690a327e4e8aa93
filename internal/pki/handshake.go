package pki

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"slices"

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
	var verified proof
	config.VerifyConnection = func(state tls.ConnectionState) (err error) {
		verified, err = k.verifyPeer(m, state.PeerCertificates, x509.ExtKeyUsageServerAuth, want)
		return err
	}
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &m.own, nil }
	c, err := k.handshake(raw, tls.Client, config)
	if err == nil {
		c.proof = verified
	}
	return c, err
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
func (c *Conn) VerifyMember(member lockstep.MemberID) (err error) {
	k := c.keys
	c.proof, err = k.verifyPeer(k.value.Get(), c.tls.ConnectionState().PeerCertificates, x509.ExtKeyUsageClientAuth, MemberIdentity(k.self.Cluster, member))
	return err
}

func (k *Keys) verifyPeer(m *material, chain []*x509.Certificate, usage x509.ExtKeyUsage, want Identity) (proof, error) {
	p, err := m.verifyMember(chain, usage, want)
	if err == nil {
		err = k.checkMember(chain[0])
	}
	if err != nil {
		return proof{}, untrusted{err}
	}
	p.member = true
	return p, nil
}

// Member is the one that an accepted connection has proved to come from, or 0. The error is set if its certificate
// names a member, and is refused.
func (c *Conn) Member() (lockstep.MemberID, error) {
	chain := c.tls.ConnectionState().PeerCertificates
	if len(chain) == 0 {
		return 0, nil
	}
	member := c.keys.memberOf(chain[0])
	if member == 0 {
		return 0, nil
	}
	if err := c.VerifyMember(member); err != nil {
		return 0, err
	}
	return member, nil
}

// VerifyClient returns the certificate of an accepted connection, or nil if it showed none.
func (c *Conn) VerifyClient() (*x509.Certificate, error) {
	chain := c.tls.ConnectionState().PeerCertificates
	if len(chain) == 0 {
		return nil, nil
	}
	verified, err := c.keys.value.Get().verify(chain, x509.ExtKeyUsageClientAuth)
	if err != nil {
		return nil, untrusted{err}
	}
	switch id, err := IdentityOf(chain[0], c.keys.self.Cluster); {
	case err != nil:
		return nil, untrusted{err}
	case id.Role == Member:
		return nil, untrusted{errors.New(describe(chain[0]) + " is a member's, and no client's")}
	}
	c.proof = verified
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
