package access

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"sync"

	"github.com/lockstep-rsm/lockstep/cluster/auth"
	"github.com/lockstep-rsm/lockstep/internal/pki"
)

// Connection is what a Register needs of one.
type Connection struct {
	// TLS is nil without that. Its certificate has been verified.
	TLS         *pki.Conn
	Credentials auth.Credentials
	// Cut must end the connection, and must not wait. It is called once at most, perhaps just after Permit.Close.
	Cut func(*Denial)
}

// Permit is an open connection in a Register: who it is, and what it has been allowed.
type Permit struct {
	register *Register
	// conn and who never change. The credentials have their Known.
	conn Connection
	who  auth.Principal
	// member is set for a member's connection, about which only its certificate has a say.
	member    bool
	tokenHash [sha256.Size]byte

	mu sync.Mutex
	// held has the requests that are being served, each with the Granted that it had when it was allowed.
	held map[auth.Request]struct{}
	// passed is the latest rules under which all of that still stood.
	passed *rules

	// doubted belongs to the sweep. It is set if the last one would have cut the connection.
	doubted bool
}

// Principal is who the connection is from.
func (p *Permit) Principal() auth.Principal { return p.who }

// Authorize decides a request of this principal's. What it allows is checked again until Release or Close.
func (p *Permit) Authorize(ctx context.Context, r auth.Request, waiting func()) *Denial {
	r.Principal = p.who
	r, denial := p.register.guard.decide(ctx, r, waiting)
	if denial == nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.held[r] = struct{}{}
		p.passed = nil // the rules may have changed while a hook was asked
	}
	return denial
}

// Release says that the requests which were allowed so far have been served.
func (p *Permit) Release() {
	p.mu.Lock()
	defer p.mu.Unlock()
	clear(p.held)
}

// Close takes the connection out of the register.
func (p *Permit) Close() { p.register.remove(p) }

// check returns why the certificate or the built-in rules no longer allow what they did. It calls no hook: where one
// has the last word, it gives that when the client connects again.
func (p *Permit) check(now *rules) *Denial {
	if p.conn.TLS != nil {
		if err := p.conn.TLS.Recheck(); err != nil {
			return &Denial{Text: err.Error()}
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.member || p.passed == now {
		return nil
	}
	denial := cmp.Or(p.checkCredentials(now), p.checkRequests(now))
	if denial == nil {
		p.passed = now
	}
	return denial
}

func (p *Permit) checkCredentials(now *rules) *Denial {
	c := p.conn.Credentials
	if denial := now.refuseRevoked(c.Certificate); denial != nil || c.Known.Name == "" {
		return denial
	}
	known, err := p.identify(now)
	if err != nil {
		return &Denial{Text: err.Error()}
	}
	return refuseChange(c.Known, known)
}

// identify looks the token up by its hash. Timing can tell nothing to a client that has already shown it.
func (p *Permit) identify(now *rules) (auth.Principal, error) {
	return identify(p.register.guard.config.Cluster, p.conn.Credentials, func(auth.Secret) (auth.Principal, error) {
		i, listed := now.places[p.tokenHash]
		if !listed {
			return auth.Principal{}, errUnknownToken
		}
		return now.holders[i], nil
	})
}

func (p *Permit) checkRequests(now *rules) *Denial {
	for r := range p.held {
		if r.Granted && !now.allow(r) {
			return &Denial{Text: refusalOf(r)}
		}
	}
	return nil
}

// refuseChange lets a principal go on that has only gained rights. It gets them when it connects again.
func refuseChange(was, now auth.Principal) *Denial {
	switch {
	case now.Name != was.Name:
		return &Denial{Text: fmt.Sprintf("the credentials of %q are now those of %q", was.Name, now.Name)}
	case was.Admin && !now.Admin:
		return &Denial{Text: fmt.Sprintf("%q is no admin any more", was.Name)}
	}
	return nil
}
