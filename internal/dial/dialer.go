package dial

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/accept"
	"github.com/lockstep-rsm/lockstep/internal/pki"
	"github.com/lockstep-rsm/lockstep/internal/private"
	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/socket"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

// Func makes a bare connection, without TLS.
type Func = func(ctx context.Context, address string) (net.Conn, error)

// Dialer opens connections with one set of credentials. Its rules hold for every address, wherever that came from.
// Any goroutine may use it. Only Connect is required.
type Dialer struct {
	Connect Func
	// Keys is nil without TLS.
	Keys *pki.Keys
	// Token is called for each connection.
	Token func(context.Context) (string, error)
	// TrustedNetwork allows a connection beyond loopback without TLS, but never one with a token.
	TrustedNetwork bool
	// MaxFrameBytes lowers the limit on the node's frames.
	MaxFrameBytes int
	// Limiter bounds how many connections are being opened at once.
	Limiter *Limiter
	// Observe is told of each attempt that ran to its end, and whether a node of the cluster answered it.
	Observe func(address string, answered bool)
}

// TokenFile returns a Dialer's Token that reads a file, or nil for an empty path.
func TokenFile(path string) func(context.Context) (string, error) {
	if path == "" {
		return nil
	}
	return func(context.Context) (string, error) { return private.ReadToken(path) }
}

// Open connects, sends a first frame, and returns the node's answer. The caller closes the connection.
func (d *Dialer) Open(ctx context.Context, address string, request []byte) (*Conn, wire.Frame, error) {
	return d.OpenUnless(ctx, address, request, Interrupt{})
}

// OpenUnless is Open, unless it is interrupted before the node's first frame.
func (d *Dialer) OpenUnless(ctx context.Context, address string, request []byte, interrupt Interrupt) (conn *Conn, answer wire.Frame, _ error) {
	credentials, err := d.credentials(ctx)
	if err != nil {
		return nil, wire.Frame{}, err
	}
	opening := slices.Concat([]byte(wire.Magic), []byte{wire.Version}, credentials, request)
	attempt, disarm, end := interrupt.watch(ctx)
	defer end()
	err = d.Limiter.do(attempt, address, func(release func()) (err error) {
		conn, answer, err = d.open(attempt, address, opening, release, disarm)
		return err
	})
	if err != nil {
		err = cmp.Or(disarm(), err)
	}
	if d.Observe != nil && ctx.Err() == nil {
		d.Observe(address, err == nil || (errors.Is(err, ErrRefused) && !IsForeign(err)))
	}
	return conn, answer, err
}

func (d *Dialer) open(ctx context.Context, address string, opening []byte, release func(), disarm func() error) (*Conn, wire.Frame, error) {
	raw, err := d.Connect(ctx, address)
	if err != nil {
		return nil, wire.Frame{}, err
	}
	keepOpen := context.AfterFunc(ctx, func() { _ = raw.Close() })
	var (
		conn   *Conn
		answer wire.Frame
	)
	secured, err := d.secure(socket.Wrap(raw), address)
	if err == nil {
		defer time.AfterFunc(answerGrace, release).Stop()
		conn = NewConn(secured, address)
		conn.frameLimit = cmp.Or(d.MaxFrameBytes, conn.frameLimit)
		answer, err = exchange(conn, opening, disarm)
	}
	if !keepOpen() {
		err = ctx.Err()
	}
	if err != nil {
		_ = raw.Close()
		return nil, wire.Frame{}, err
	}
	return conn, answer, nil
}

// credentials returns a frame, or nil without a token.
func (d *Dialer) credentials(ctx context.Context) ([]byte, error) {
	if d.Token == nil {
		return nil, nil
	}
	switch token, err := d.Token(ctx); {
	case err != nil:
		return nil, fmt.Errorf("%w: %w", errNoToken, err)
	case token == "" || len(token) > wire.MaxCredentialBytes:
		return nil, fmt.Errorf("%w: it has %d bytes, and must have 1 to %d", errNoToken, len(token), wire.MaxCredentialBytes)
	default:
		return new(wire.Encoder).Credentials(token), nil
	}
}

// secure returns a connection on which the first frames may be sent.
func (d *Dialer) secure(raw net.Conn, address string) (net.Conn, error) {
	switch remote := accept.BeyondLoopback(raw.RemoteAddr()); {
	case d.Keys != nil:
		return shakeHands(d.Keys, raw, address)
	case remote && d.Token != nil:
		return nil, fmt.Errorf("%w: %s is beyond loopback, where a token is never sent without TLS", ErrUntrusted, address)
	case remote && !d.TrustedNetwork:
		return nil, fmt.Errorf("%w: %s is %v here, which is beyond loopback, and there is no TLS", ErrUntrusted, address, raw.RemoteAddr())
	}
	return raw, nil
}

// ErrNotANode comes with ErrUntrusted from an address that answers in some other protocol, as a proxy may while its
// node is down.
var ErrNotANode = errors.New("is no Lockstep node")

func shakeHands(keys *pki.Keys, raw net.Conn, address string) (net.Conn, error) {
	if err := raw.SetDeadline(time.Now().Add(DefaultSilence)); err != nil {
		return nil, err
	}
	conn, err := keys.Connect(raw, 0)
	if plain, ok := errors.AsType[*pki.NotTLS](err); ok {
		// Anyone on the way could have said this, so it is taken for nothing but a reason to go elsewhere.
		frame, err := wire.NewReader(plain.Said).Next(wire.ControlBytes)
		switch {
		case err != nil || frame.Kind != schema.BodyRefused:
			return nil, fmt.Errorf("%w: %s does not speak TLS, and %w", ErrUntrusted, address, ErrNotANode)
		case frame.Refused().Code == schema.RefusalBusy:
			return nil, &Refusal{Address: address, Refused: frame.Refused()}
		}
		return nil, fmt.Errorf("%w: %s does not speak TLS, and the config has a tls section", ErrUntrusted, address)
	}
	switch {
	case errors.Is(err, pki.ErrUntrusted):
		return nil, fmt.Errorf("%w: %s: %s", ErrUntrusted, address, err.Error())
	case err != nil:
		return nil, fmt.Errorf("TLS handshake with %s: %w", address, err)
	}
	return conn, conn.SetDeadline(time.Time{})
}

// exchange sends the opening, and returns the first frame that is not a keepalive.
func exchange(conn *Conn, opening []byte, disarm func() error) (wire.Frame, error) {
	// If the write fails, the node has hung up, and the read finds its reason or fails too.
	_, _ = conn.Write(opening)
	for taken := false; ; {
		answer, err := conn.Next()
		if interrupted := disarm(); interrupted != nil {
			return answer, interrupted
		}
		switch {
		case err != nil && taken && !errors.Is(err, ErrRefused):
			return answer, fmt.Errorf("%w: %s: %s", ErrUnanswered, conn.Address, err.Error())
		case err != nil:
			return answer, err
		case answer.Kind == schema.BodyAdmin && len(answer.Admin()) == 0:
			// The leader asks whether the request is still wanted.
			_, _ = conn.Write(new(wire.Encoder).Admin(nil))
			taken = true
		case answer.Kind != schema.BodyEgress && answer.Kind != schema.BodyWait:
			return answer, nil
		}
	}
}
