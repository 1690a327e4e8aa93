// Package auth decides who a client is, and what it may do. Package cluster gives users its types.
package auth

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"unicode"
	"unicode/utf8"
)

// MaxPrincipalBytes bounds a principal's name.
const MaxPrincipalBytes = 256

// Principal is who a client is.
type Principal struct {
	// Name is what the log holds and the service sees: up to 256 bytes of printable text.
	Name string
	// Admin comes from the credential, and never from the name.
	Admin bool
}

// CheckName refuses what cannot be a principal's name.
func CheckName(name string) error {
	if name == "" || len(name) > MaxPrincipalBytes || !utf8.ValidString(name) || strings.ContainsFunc(name, func(r rune) bool { return !unicode.IsPrint(r) }) {
		return fmt.Errorf("a principal's name is 1 to %d bytes of printable text", MaxPrincipalBytes)
	}
	return nil
}

// Secret is text that hides itself from fmt, slog and JSON. Convert it to a string to use it.
type Secret string

const hidden = "[secret]"

// Format implements fmt.Formatter.
func (Secret) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, hidden) }

// MarshalText implements encoding.TextMarshaler.
func (Secret) MarshalText() ([]byte, error) { return []byte(hidden), nil }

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
}

// Authenticator says who a connection is from.
type Authenticator interface {
	// Authenticate is called for each connection, concurrently, and has 5 s. An error refuses the client,
	// which is not told its text. One that matches ErrTryAgain has the client try again.
	Authenticate(ctx context.Context, c Credentials) (Principal, error)
}

// Action is something that a client asks for.
type Action string

// The actions. Those that change the cluster, or copy it, are for admins only.
const (
	Session   Action = "session"
	Query     Action = "query"
	Subscribe Action = "subscribe"
	Status    Action = "status"
	Snapshot  Action = "snapshot"
	Suspend   Action = "suspend"
	Resume    Action = "resume"
	Transfer  Action = "transfer"
	Shutdown  Action = "shutdown"
	Activate  Action = "activate"
	// Events is seeing a node's log lines on its status page.
	Events Action = "events"
)

// Backup copies all of the cluster's data, and is for admins only.
const Backup Action = "backup"

// The actions by which an admin takes a risk that the cluster would not take by itself.
const (
	AcceptClock Action = "accept-clock"
	AcceptLoss  Action = "accept-loss"
)

// ChangeMembers is adding, removing, promoting or replacing one.
const ChangeMembers Action = "change-members"

// The actions on the live configuration. ChangeConfig is for admins only.
const (
	ReadConfig   Action = "read-config"
	ChangeConfig Action = "change-config"
)

// Watchers lists who watches the configuration or the view. It is for admins only.
const Watchers Action = "watchers"

// The actions of a locator's requests: for a kind that is public, and for any other, which is for admins only.
const (
	Locate      Action = "locate"
	AdminLocate Action = "admin-locate"
)

// forAdmins lists the others, so that a new action is for admins until someone decides otherwise.
func (a Action) forAdmins() bool {
	return a != Session && a != Query && a != Subscribe && a != Status && a != Locate && a != ReadConfig
}

// Request is what a principal asks to do.
type Request struct {
	Principal Principal
	Action    Action
	// Stream is set for a subscription.
	Stream string
	// Value is the name of a value of the live configuration or, if Prefix is set, the start of all the names that are read.
	Value  string
	Prefix bool
	// Kind is set for a request to the locator.
	Kind string
	// Granted is whether the built-in rules allow it.
	Granted bool
}

// Authorizer says what a principal may do. It is not asked about an admin's action for a principal that
// is no admin: that is always refused.
type Authorizer interface {
	// Authorize returns nil to allow a request. It is called as Authenticate is, with the same rules for errors.
	Authorize(ctx context.Context, r Request) error
}

// ErrTryAgain marks a failure to decide, as opposed to a refusal.
var ErrTryAgain = errors.New("try again")
