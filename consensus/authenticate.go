package consensus

import (
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/accept"
	"github.com/lockstep-rsm/lockstep/internal/auth"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/pki"
	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

const (
	// watchInterval is how often the files are looked at if no connection prompts it.
	watchInterval = 5 * time.Second
	// expiryNotice is how long before its certificate expires a node starts to say so, once in each expiryReminder.
	expiryNotice   = 14 * 24 * time.Hour
	expiryReminder = time.Hour
)

// caller is a connection on its way from a stranger to a principal. Every kind of connection takes that way.
type caller struct {
	// conn is within TLS once there has been a handshake. Refusals go to it.
	conn        net.Conn
	frames      *wire.Reader
	first       wire.Frame
	credentials auth.Credentials
	who         auth.Principal
	// member is set for one that shows a member's certificate, and notClient is then why it may ask only the locator.
	member    ids.Member
	notClient error
}

// identify leaves nothing of a stranger's request acted on, or answered, until it knows who asks.
func (m *Module) identify(c *caller, stranger *accept.Stranger) (err error) {
	c.credentials.From = stranger.RemoteAddr()
	if m.config.Keys != nil {
		if stranger.Compute(func() { err = c.secure(m.config.Keys) }); err != nil {
			return err
		}
	}
	if err := c.readRequest(); err != nil {
		return err
	}
	if c.credentials.Token != "" && m.config.Keys == nil && accept.BeyondLoopback(c.credentials.From) {
		return &refusal{Code: schema.RefusalUnauthenticated, Text: "a token is not taken without TLS beyond loopback"}
	}
	if err := stranger.Leave(); err != nil {
		return err
	}
	if c.member != 0 && asksLocator(c.first) {
		return nil
	} else if c.member != 0 {
		return c.notClient
	}
	var denial *auth.Denial
	c.who, denial = m.config.Guard.Authenticate(m.ctx, c.credentials, func() { sayWait(c.conn) })
	c.credentials = auth.Credentials{}
	return m.denied(c.conn, schema.RefusalUnauthenticated, denial)
}

func (c *caller) secure(keys *pki.Keys) error {
	conn, err := keys.Accept(c.conn)
	if _, plain := errors.AsType[*pki.NotTLS](err); plain {
		return &refusal{Code: schema.RefusalTLSMismatch, Text: "the node requires TLS, and the client's config has no tls section"}
	} else if err != nil {
		return fmt.Errorf("%w: %w", errHandshake, err)
	}
	c.conn = conn
	if c.credentials.Certificate, err = conn.VerifyClient(); err != nil {
		c.notClient = &refusal{Code: schema.RefusalUnauthenticated, Text: err.Error()}
		if c.member = conn.Member(); c.member == 0 {
			return c.notClient
		}
	}
	return nil
}

var errHandshake = errors.New("the TLS handshake failed")

func (c *caller) readRequest() (err error) {
	var preamble [len(wire.Magic) + 1]byte
	if _, err := io.ReadFull(c.conn, preamble[:]); err != nil {
		return err
	}
	switch version := preamble[len(wire.Magic)]; {
	case pki.LooksLikeTLS(preamble[0]):
		return &refusal{Code: schema.RefusalTLSMismatch, Text: "the client speaks TLS, and the node's config has no tls section"}
	case string(preamble[:len(wire.Magic)]) != wire.Magic:
		return errors.New("not a Lockstep client")
	case version != wire.Version:
		text := fmt.Sprintf("the client speaks protocol version %d, and this node version %d", version, wire.Version)
		return &refusal{Code: schema.RefusalUnsupportedVersion, Text: text}
	}
	c.frames = wire.NewReader(c.conn)
	if c.first, err = c.frames.Next(wire.ControlBytes + wire.MaxCredentialBytes); err != nil || c.first.Kind != schema.BodyCredentials {
		return err
	}
	c.credentials.Token = auth.Secret(c.first.Credentials())
	c.first, err = c.frames.Next(wire.ControlBytes)
	return err
}

// authorize returns the error that refuses a request. It may write to conn, so call it before anything else does.
func (m *Module) authorize(conn net.Conn, request auth.Request) error {
	return m.denied(conn, schema.RefusalForbidden, m.config.Guard.Authorize(m.ctx, request, func() { sayWait(conn) }))
}

func sayWait(conn net.Conn) {
	say(conn, new(wire.Encoder).Wait())
	_ = conn.SetWriteDeadline(time.Time{}) // a broken connection fails its next write
}

func (m *Module) denied(conn net.Conn, code schema.Refusal, denial *auth.Denial) error {
	if denial == nil {
		return nil
	}
	message := "a hook refused a client"
	if denial.Temporary {
		code, message = schema.RefusalBusy, denial.Text
	}
	if denial.Temporary || denial.Detail != "" {
		m.complaints.Log(m.logger, message, "from", conn.RemoteAddr().String(), "detail", denial.Detail)
	}
	return &refusal{Code: code, Text: denial.Text}
}

// watchFiles has a changed file, and a certificate near its end, show in the log before a client meets them.
func (m *Module) watchFiles() {
	ticker := time.NewTicker(watchInterval)
	defer ticker.Stop()
	var warnedAt time.Time
	for {
		m.config.Guard.Refresh()
		if m.config.Keys != nil {
			switch expires := m.config.Keys.Expires(); {
			case time.Now().After(expires):
				m.complaints.Log(m.logger, "the node's certificate has expired, so no new connection works; renew it", "expired", expires)
			case time.Until(expires) < expiryNotice && time.Since(warnedAt) > expiryReminder:
				warnedAt = time.Now()
				m.logger.Warn("the node's certificate expires soon; renew it", "expires", expires)
			}
		}
		select {
		case <-m.ctx.Done():
			return
		case <-ticker.C:
		}
	}
}
