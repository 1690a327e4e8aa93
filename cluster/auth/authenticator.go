package auth

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
)

// Authenticator says who a connection is from.
type Authenticator interface {
	// Authenticate is called for each new connection, concurrently, and has 5 s. An error refuses the client, and
	// its text goes only to the node's log. After ErrTryAgain, a panic or a timeout, the client tries again.
	//
	// It is called again every few seconds while the connection is open, with Recheck set. An error then cuts the
	// connection, and so does another name or the loss of Admin. ErrTryAgain, a net.Error, a panic or a timeout does not.
	Authenticate(ctx context.Context, c Credentials) (Principal, error)
}

// ErrTryAgain is for an Authenticator or an Authorizer that cannot decide now, as opposed to one that refuses.
var ErrTryAgain = errors.New("try again")

// Principal is who a client is.
type Principal struct {
	// Name is what the log holds and the service sees: up to 256 bytes of printable text.
	Name string
	// Admin lets it ask for the admins' actions. It comes from the credential, and never from the name.
	Admin bool
}

// Credentials are what a connection has shown.
type Credentials struct {
	// Certificate is nil if the client showed none. Otherwise an authority in ca_file vouches for it, the
	// client holds its key, it is not revoked, and it is no member's.
	Certificate *x509.Certificate
	// Token is empty if the client sent none.
	Token Secret
	// From is the client's address.
	From net.Addr
	// Known is who the built-in rules take the client for. It has no name if they would refuse it.
	Known Principal
	// Recheck is set if the connection is open already. One call then answers for all connections that have shown
	// the same credentials from the same host.
	Recheck bool
}

// Secret is text that hides itself from fmt, slog and JSON. Convert it to a string to use it.
type Secret string

const hidden = "[secret]"

// Format implements fmt.Formatter.
func (Secret) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, hidden) }

// MarshalText implements encoding.TextMarshaler.
func (Secret) MarshalText() ([]byte, error) { return []byte(hidden), nil }
