package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/accept"
	"github.com/lockstep-rsm/lockstep/internal/pki"
	"github.com/lockstep-rsm/lockstep/internal/private"
	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

const (
	dialTimeout = time.Second
	// firstSilence is how long a node may be silent before it has said how often it will speak.
	firstSilence = wire.MissedKeepalives * wire.MaxKeepalive
)

var (
	errUnanswered = errors.New("the leader took the request and went away, so its outcome is unknown")
	errNoToken    = errors.New("no token")
)

// dialer opens connections, of any kind, with a config's TLS and credentials. Any goroutine may use it.
// Its rules hold for every address, wherever that came from.
type dialer struct {
	// keys is nil without TLS, and token without a token.
	keys   *pki.Keys
	token  func(context.Context) (string, error)
	dial   func(ctx context.Context, network, address string) (net.Conn, error)
	logger *slog.Logger

	book   *book
	listed []string
	// listener is nil if the config has none.
	listener *listener
}

// newDialer returns one that must be closed.
func newDialer(c Config) (*dialer, error) {
	if err := c.validate(); err != nil {
		return nil, err
	}
	d := &dialer{token: c.Token, listed: slices.Clone(c.Addresses), logger: cmp.Or(c.Logger, slog.Default())}
	if c.TokenFile != "" {
		d.token = func(context.Context) (string, error) { return private.ReadToken(c.TokenFile) }
	}
	var err error
	if d.keys, err = pki.Load(c.TLS, pki.Identity{Cluster: c.Cluster}, d.logger); err != nil {
		return nil, err
	}
	if c.Listener != nil {
		d.listener = &listener{hear: c.Listener}
	}
	d.book = openBook(c, d.logger)
	d.dial = d.book.names.DialContext
	if c.Dial != nil {
		d.dial = func(ctx context.Context, _, address string) (net.Conn, error) {
			ctx, cancel := context.WithTimeout(ctx, dialTimeout)
			defer cancel()
			return c.Dial(ctx, address)
		}
	}
	d.book.join(d)
	return d, nil
}

// close may be called again. A search that is under way can go on, with the addresses that are known.
func (d *dialer) close() { d.book.leave(d) }

// listen has the listener, if there is one, told of views from now on.
func (d *dialer) listen() {
	if d.listener != nil {
		d.book.listen(d.listener)
	}
}

// ask opens a connection with a first frame, and returns the answer. The caller closes the link.
func (d *dialer) ask(ctx context.Context, address string, request []byte) (*link, wire.Frame, error) {
	credentials, err := d.credentials(ctx)
	if err != nil {
		return nil, wire.Frame{}, err
	}
	var (
		l      *link
		answer wire.Frame
	)
	err = d.book.shared.openings.pass(ctx, address, func(release func()) error {
		conn, err := d.dial(ctx, "tcp", address)
		if err != nil {
			return err
		}
		l = &link{conn: conn, address: address, silence: firstSilence}
		l.frames = wire.NewReader(l)
		keep := context.AfterFunc(ctx, func() { _ = conn.Close() })
		if d.keys != nil {
			err = l.secure(d.keys)
		} else if credentials != nil && accept.BeyondLoopback(conn.RemoteAddr()) {
			err = fmt.Errorf("%w: %s is beyond loopback, where a token is never sent without TLS", ErrUntrusted, address)
		}
		if err == nil {
			defer time.AfterFunc(answerGrace, release).Stop()
			answer, err = l.request(slices.Concat([]byte(wire.Magic), []byte{wire.Version}, credentials, request))
		}
		if !keep() {
			err = ctx.Err()
		}
		if err != nil {
			_ = conn.Close()
		}
		return err
	})
	if ctx.Err() == nil {
		d.book.reached(address, err == nil || (errors.Is(err, ErrRefused) && !isStranger(err)))
	}
	if err != nil {
		return nil, wire.Frame{}, err
	}
	return l, answer, nil
}

// credentials is nil without a token.
func (d *dialer) credentials(ctx context.Context) ([]byte, error) {
	if d.token == nil {
		return nil, nil
	}
	switch token, err := d.token(ctx); {
	case err != nil:
		return nil, fmt.Errorf("%w: %w", errNoToken, err)
	case token == "" || len(token) > wire.MaxCredentialBytes:
		return nil, fmt.Errorf("%w: it has %d bytes, and must have 1 to %d", errNoToken, len(token), wire.MaxCredentialBytes)
	default:
		return new(wire.Encoder).Credentials(token), nil
	}
}

func (l *link) secure(keys *pki.Keys) error {
	if err := l.conn.SetDeadline(time.Now().Add(l.silence)); err != nil {
		return err
	}
	conn, err := keys.Connect(l.conn, 0)
	if plain, ok := errors.AsType[*pki.NotTLS](err); ok {
		// Anyone on the way could have said this, so it is taken for nothing but a reason to go elsewhere.
		frame, err := wire.NewReader(plain.Said).Next(wire.ControlBytes)
		if err == nil && frame.Kind == schema.BodyRefused && frame.Refused().Code == schema.RefusalBusy {
			return &refusal{address: l.address, Refused: frame.Refused()}
		}
		return fmt.Errorf("%w: %s does not speak TLS, and the client's config has a tls section", ErrUntrusted, l.address)
	}
	switch {
	case errors.Is(err, pki.ErrUntrusted):
		return fmt.Errorf("%w: %s: %s", ErrUntrusted, l.address, err.Error())
	case err != nil:
		return fmt.Errorf("TLS handshake with %s: %w", l.address, err)
	}
	l.conn = conn
	return conn.SetDeadline(time.Time{})
}

func (l *link) request(opening []byte) (wire.Frame, error) {
	// If the write fails, the node has hung up, and the read finds its reason or fails too.
	_, _ = l.conn.Write(opening)
	for taken := false; ; {
		switch answer, err := l.next(); {
		case err != nil && taken && !errors.Is(err, ErrRefused):
			return answer, fmt.Errorf("%w: %s: %s", errUnanswered, l.address, err.Error())
		case err == nil && answer.Kind == schema.BodyAdmin && len(answer.Admin()) == 0:
			// The leader asks whether the request is still wanted.
			_, _ = l.conn.Write(new(wire.Encoder).Admin(nil))
			taken = true
		case err == nil && answer.Kind == schema.BodyEgress:
		case err != nil || answer.Kind != schema.BodyWait:
			return answer, err
		}
	}
}

// isSecurityFault reports whether an attempt failed for what only a change of files or settings mends.
func isSecurityFault(err error) bool {
	return errors.Is(err, ErrUntrusted) || errors.Is(err, errNoToken) ||
		refusedWith(err, schema.RefusalUnauthenticated) || refusedWith(err, schema.RefusalTLSMismatch)
}
