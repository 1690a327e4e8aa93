package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/cluster/auth"
	"github.com/lockstep-rsm/lockstep/internal/accept"
	"github.com/lockstep-rsm/lockstep/internal/access"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/pki"
	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

var errHandshake = errors.New("the TLS handshake failed")

// client is one connection, and who is at its other end.
type client struct {
	// node ends with the node, which then waits for running. ctx also ends when the connection is cut, with the
	// refusal as its cause.
	running   *sync.WaitGroup
	node, ctx context.Context
	cancel    context.CancelCauseFunc
	cluster   ids.Cluster
	warn      func(message string, attrs ...any)

	// conn is within TLS once there has been a handshake.
	conn   net.Conn
	frames *wire.Reader
	// first is the frame that says what the client wants.
	first wire.Frame
	who   auth.Principal
	// member is set, in place of who, for a node that has shown a member's certificate. It may ask only the locator.
	member lockstep.MemberID
	// permit is nil until the client has been identified.
	permit *access.Permit
	// tellsOfCut is set by a part that returns the cause of ctx as soon as that ends.
	tellsOfCut atomic.Bool
}

// identify leaves nothing of a stranger's request acted on, or answered, until it knows who asks.
func (c *client) identify(stranger *accept.Stranger, keys *pki.Keys, register *access.Register) (err error) {
	credentials := auth.Credentials{From: stranger.RemoteAddr()}
	// notClient is why the certificate is no client's.
	var notClient error
	if keys != nil {
		stranger.Compute(func() { notClient, err = c.secure(keys, &credentials) })
		if err != nil {
			return err
		}
		if notClient != nil && c.member == 0 {
			return notClient
		}
	}
	if err := c.readRequest(&credentials); err != nil {
		return err
	}
	if credentials.Token != "" && keys == nil && accept.BeyondLoopback(credentials.From) {
		return refusef(schema.RefusalUnauthenticated, "a token is not taken without TLS beyond loopback")
	}
	if err := stranger.Leave(); err != nil {
		return err
	}
	entry := access.Connection{Credentials: credentials, Cut: c.cut}
	entry.TLS, _ = c.conn.(*pki.Conn)
	if c.member != 0 && asksLocator(c.first) {
		c.permit = register.AdmitMember(entry)
		return nil
	} else if c.member != 0 {
		return notClient
	}
	var denial *access.Denial
	c.permit, denial = register.Admit(c.ctx, entry, c.sendWait)
	if denial == nil {
		c.who = c.permit.Principal()
	}
	return c.denied(schema.RefusalUnauthenticated, denial)
}

// cut hangs up without a word, which works wherever the connection's goroutines are. The client connects again, with
// its credentials as they are by then, and is either served or told why not.
func (c *client) cut(denial *access.Denial) {
	c.cancel(refusef(schema.RefusalForbidden, "%s", denial.Text))
	if c.tellsOfCut.Load() {
		time.AfterFunc(writeTimeout, func() { _ = c.conn.Close() })
	} else {
		_ = c.conn.Close()
	}
}

func (c *client) close() {
	if c.permit != nil {
		c.permit.Close()
	}
	c.cancel(nil)
}

func (c *client) secure(keys *pki.Keys, credentials *auth.Credentials) (notClient, err error) {
	conn, err := keys.Accept(c.conn)
	if _, plain := errors.AsType[*pki.NotTLS](err); plain {
		return nil, refusef(schema.RefusalTLSMismatch, "the node requires TLS, and the client's config has no tls section")
	} else if err != nil {
		return nil, fmt.Errorf("%w: %w", errHandshake, err)
	}
	c.conn = conn
	credentials.Certificate, notClient = conn.VerifyClient()
	if notClient == nil {
		return nil, nil
	}
	var notMember error
	c.member, notMember = conn.Member()
	if errors.Is(notMember, pki.ErrRemoved) {
		return refusef(schema.RefusalForbidden, "%v", notMember), nil
	}
	return refusef(schema.RefusalUnauthenticated, "%v", cmp.Or(notMember, notClient)), nil
}

func (c *client) readRequest(credentials *auth.Credentials) (err error) {
	var preamble [len(wire.Magic) + 1]byte
	if _, err := io.ReadFull(c.conn, preamble[:]); err != nil {
		return err
	}
	switch version := preamble[len(wire.Magic)]; {
	case pki.LooksLikeTLS(preamble[0]):
		return refusef(schema.RefusalTLSMismatch, "the client speaks TLS, and the node's config has no tls section")
	case string(preamble[:len(wire.Magic)]) != wire.Magic:
		return errors.New("not a Lockstep client")
	case version != wire.Version:
		return refusef(schema.RefusalUnsupportedVersion, "the client speaks protocol version %d, and this node version %d", version, wire.Version)
	}
	c.frames = wire.NewReader(c.conn)
	c.first, err = c.frames.Next(wire.ControlBytes + wire.MaxCredentialBytes)
	if err != nil || c.first.Kind != schema.BodyCredentials {
		return err
	}
	credentials.Token = auth.Secret(c.first.Credentials())
	c.first, err = c.frames.Next(wire.ControlBytes)
	return err
}

// authorize returns the error that refuses a request of this client's. It may write to the connection, so call it
// before anything else does. The connection is cut if the request ceases to be allowed before permit.Release.
func (c *client) authorize(request auth.Request) error {
	return c.denied(schema.RefusalForbidden, c.permit.Authorize(c.ctx, request, c.sendWait))
}

// sendWait keeps the client from giving up.
func (c *client) sendWait() {
	send(c.conn, waitFrame, writeTimeout)
	_ = c.conn.SetWriteDeadline(time.Time{}) // a broken connection fails its next write
}

var waitFrame = new(wire.Encoder).Wait()

func (c *client) denied(code schema.Refusal, denial *access.Denial) error {
	if denial == nil {
		return nil
	}
	message := "a hook refused a client"
	if denial.Temporary {
		code, message = schema.RefusalBusy, denial.Text
	} else if denial.Final {
		code = schema.RefusalForbidden
	}
	if denial.Temporary || denial.Detail != "" {
		c.warn(message, "from", c.conn.RemoteAddr().String(), "detail", denial.Detail)
	}
	return refusef(code, "%s", denial.Text)
}

// checkCluster compares as much as the client knows.
func (c *client) checkCluster(want ids.Cluster) error {
	switch {
	case want.Name != "" && want.Name != c.cluster.Name:
		return refusef(schema.RefusalWrongCluster, "the node belongs to cluster %q", c.cluster.Name)
	case want.Incarnation != 0 && want.Incarnation != c.cluster.Incarnation:
		return refusef(schema.RefusalWrongCluster, "the node belongs to another incarnation of the cluster")
	}
	return nil
}
