package pki

import (
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/lockstep-rsm/lockstep"
)

// ErrRemoved comes with ErrUntrusted for a certificate whose only fault is that its member has been removed.
var ErrRemoved = errors.New("has been removed from the cluster")

// RefuseRevoked sets the check that a member's certificate must pass, at either end of a connection. Call it before
// the keys are used. Clients' certificates are left to the caller.
func (k *Keys) RefuseRevoked(check func(*x509.Certificate) error) { k.checkRevoked = check }

// RefuseRemoved says which members' certificates count no more, at either end of a connection.
func (k *Keys) RefuseRemoved(isRemoved func(lockstep.MemberID) bool) { k.isRemoved.Store(&isRemoved) }

// Refresh reads the files, for Recheck to go by.
func (k *Keys) Refresh() { k.value.Get() }

// checkMember refuses a member's certificate that has been withdrawn, though an authority vouches for it.
func (k *Keys) checkMember(leaf *x509.Certificate) error {
	member := k.memberOf(leaf)
	if k.checkRevoked != nil {
		if err := k.checkRevoked(leaf); err != nil {
			return fmt.Errorf("member %d: %w", member, err)
		}
	}
	if isRemoved := k.isRemoved.Load(); isRemoved != nil && (*isRemoved)(member) {
		return fmt.Errorf("member %d %w", member, ErrRemoved)
	}
	return nil
}

// memberOf is 0 for a certificate that names no member.
func (k *Keys) memberOf(leaf *x509.Certificate) lockstep.MemberID {
	identity, _ := IdentityOf(leaf, k.self.Cluster)
	id, err := strconv.ParseUint(identity.Name, 10, 64)
	if err != nil || identity != MemberIdentity(k.self.Cluster, lockstep.MemberID(id)) {
		return 0
	}
	return lockstep.MemberID(id)
}

// proof is a chain that has been verified, and what that rests on.
type proof struct {
	chain []*x509.Certificate
	usage x509.ExtKeyUsage
	// root is the authority of the path that lasts longest, and expires is when that path ends.
	root    *x509.Certificate
	expires time.Time
	member  bool
}

// Recheck returns an error if the certificate that the other end has shown would be refused now. It checks no
// signature while the chain's authority is still trusted and its time has not run out. One goroutine at a time may
// call it, once the other end has been verified.
func (c *Conn) Recheck() error {
	p, m := &c.proof, c.keys.value.Current()
	if p.chain == nil {
		return nil
	}
	if time.Now().After(p.expires) || !slices.ContainsFunc(m.authorities, p.root.Equal) {
		// There may be another path, as when an authority's own certificate has been renewed.
		again, err := m.verify(p.chain, p.usage)
		if err != nil {
			return untrusted{err}
		}
		p.root, p.expires = again.root, again.expires
	}
	if !p.member {
		return nil
	}
	if err := c.keys.checkMember(p.chain[0]); err != nil {
		return untrusted{err}
	}
	return nil
}
