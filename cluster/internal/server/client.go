package server

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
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
	// ctx ends with the node, which then waits for running.
	running *sync.WaitGroup
	ctx     context.Context
	cluster ids.Cluster
	guard   *access.Guard
	warn    func(message string, attrs ...any)

	// conn is within TLS once there has been a handshake.
	conn   net.Conn
	frames *wire.Reader
	// first is the frame that says what the client wants.
	first wire.Frame
	who   auth.Principal
	// member is set, in place of who, for a node that has shown a member's certificate. It may ask only the locator.
	member lockstep.MemberID
}

// identify leaves nothing of a stranger's request acted on, or answered, until it knows who asks.
func (c *client) identify(stranger *accept.Stranger, keys *pki.Keys) (err error) {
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
	if c.member != 0 && asksLocator(c.first) {
		return nil
	} else if c.member != 0 {
		return notClient
	}
	var denial *access.Denial
	c.who, denial = c.guard.Authenticate(c.ctx, credentials, c.sendWait)
	return c.denied(schema.RefusalUnauthenticated, denial)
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
	if notClient != nil {
		c.member, notClient = conn.Member(), refusef(schema.RefusalUnauthenticated, "%v", notClient)
	}
	return notClient, nil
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
// before anything else does.
func (c *client) authorize(request auth.Request) error {
	request.Principal = c.who
	return c.denied(schema.RefusalForbidden, c.guard.Authorize(c.ctx, request, c.sendWait))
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
