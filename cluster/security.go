package cluster

import (
	"cmp"

	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/auth"
	"github.com/lockstep-rsm/lockstep/internal/pki"
	"github.com/lockstep-rsm/lockstep/internal/settings"
)

type (
	// TLS names the PEM files CAFile, CertFile and KeyFile.
	TLS = client.TLS
	// Access is the built-in rules: the Tokens that are taken, who may read which Streams, and the serial
	// numbers of Revoked certificates.
	Access = auth.Access
	// Token gives the Principal that holds a token, the token's SHA256 in hex, and whether it is an Admin's.
	Token = auth.Token
	// StreamRule lets Principals, or "*" for all, Read some streams. A "*" may end a stream's name, and
	// "{principal}" between its slashes stands for the reader.
	StreamRule = auth.StreamRule

	// Authenticator says who a connection is from. Its Authenticate is called concurrently, once for each
	// connection, and has 5 s. An error refuses the client, and goes only to the node's log. After
	// ErrTryAgain, a panic or a timeout, the client tries again.
	Authenticator = auth.Authenticator
	// Credentials are a connection's verified Certificate, its Token and the address that it is From.
	// Known is who the built-in rules take it for, and has no name if they would refuse it.
	Credentials = auth.Credentials
	// Secret is text that hides itself from fmt, slog and JSON. Convert it to a string to use it.
	Secret = auth.Secret
	// Principal is a client's Name, which the service sees, and whether it is an Admin.
	Principal = auth.Principal

	// Authorizer says what a principal may do. Its Authorize returns nil to allow a request, and is called
	// as Authenticate is. It cannot open an admin's action to a principal that is no admin.
	Authorizer = auth.Authorizer
	// Request is a Principal's wish for an Action, with the Stream of a subscription. Granted is the
	// verdict of the built-in rules.
	Request = auth.Request
	// Action is something that a client asks for.
	Action = auth.Action
)

// The actions that any principal may be granted.
const (
	ActionSession    = auth.Session
	ActionQuery      = auth.Query
	ActionSubscribe  = auth.Subscribe
	ActionStatus     = auth.Status
	ActionReadConfig = auth.ReadConfig
)

// The actions that are for admins only.
const (
	ActionSnapshot      = auth.Snapshot
	ActionTransfer      = auth.Transfer
	ActionSuspend       = auth.Suspend
	ActionResume        = auth.Resume
	ActionShutdown      = auth.Shutdown
	ActionActivate      = auth.Activate
	ActionEvents        = auth.Events
	ActionChangeMembers = auth.ChangeMembers
	ActionChangeConfig  = auth.ChangeConfig
	ActionWatchers      = auth.Watchers
	ActionBackup        = auth.Backup
	ActionAcceptClock   = auth.AcceptClock
	ActionAcceptLoss    = auth.AcceptLoss
)

// The actions of a locator's requests, whose Kind is in the Request. The second is for admins only.
const (
	ActionLocate      = auth.Locate
	ActionAdminLocate = auth.AdminLocate
)

// ErrTryAgain is for an Authenticator or an Authorizer that cannot decide now.
var ErrTryAgain = auth.ErrTryAgain

func (c Config) hasTLS() bool { return c.TLS != TLS{} }

func (c Config) takesTokens() bool { return len(c.Access.Tokens) > 0 || c.AccessFile != "" }

func (c Config) authenticates() bool { return c.hasTLS() || c.takesTokens() || c.Authenticator != nil }

// mayLeaveLoopback needs no separate test for authentication, which TLS always brings.
func (c Config) mayLeaveLoopback() bool { return c.hasTLS() || c.TrustedNetwork }

const beyondLoopback = "is beyond loopback, and traffic is neither encrypted nor authenticated; " +
	"add a tls section, or set trusted_network: true if only trusted machines can reach it"

func (c Config) validateSecurity() error {
	switch {
	case c.AccessFile != "" && !c.Access.IsZero():
		return settings.Bad("access_file", "give either this or access, not both")
	case !c.Access.IsZero() && !c.authenticates():
		return settings.Bad("access", "these rules would have no effect, since nobody is authenticated; add a tls section, or tokens")
	}
	return cmp.Or(pki.Validate(c.TLS, c.Cluster, true), auth.Validate(c.Access, "access."))
}

// loadKeys returns nil without TLS.
func (c Config) loadKeys() (*pki.Keys, error) {
	return pki.Load(c.TLS, pki.MemberIdentity(c.Cluster, c.ID), c.Logger)
}

// loadSecurity reads the files that the config names.
func (c Config) loadSecurity() (*pki.Keys, *auth.Guard, error) {
	keys, err := c.loadKeys()
	if err != nil {
		return nil, nil, err
	}
	guard, err := auth.NewGuard(auth.Config{
		Cluster: c.Cluster, Required: c.authenticates(), Access: c.Access, AccessFile: c.AccessFile,
		Authenticator: c.Authenticator, Authorizer: c.Authorizer, Logger: c.Logger,
	})
	return keys, guard, err
}
