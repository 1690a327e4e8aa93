package cluster

import (
	"cmp"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/cluster/auth"
	"github.com/lockstep-rsm/lockstep/internal/access"
	"github.com/lockstep-rsm/lockstep/internal/pki"
	"github.com/lockstep-rsm/lockstep/internal/settings"
)

type (
	// TLS names the PEM files of the authorities, and of this end's certificate and key. See [lockstep.TLS].
	TLS = lockstep.TLS
	// Access is the built-in rules for who may do what. See [auth.Access].
	Access = auth.Access
	// Token names the holder of a token. See [auth.Token].
	Token = auth.Token
	// StreamRule lets some principals read some streams or values. See [auth.StreamRule].
	StreamRule = auth.StreamRule

	// Authenticator says who a connection is from. See [auth.Authenticator].
	Authenticator = auth.Authenticator
	// Credentials are what a connection has shown. See [auth.Credentials].
	Credentials = auth.Credentials
	// Secret is text that hides itself from fmt, slog and JSON. See [auth.Secret].
	Secret = auth.Secret
	// Principal is who a client is. See [auth.Principal].
	Principal = auth.Principal

	// Authorizer says what a principal may do. See [auth.Authorizer].
	Authorizer = auth.Authorizer
	// Request is what a principal asks to do. See [auth.Request].
	Request = auth.Request
	// Action is something that a client asks for. See [auth.Action].
	Action = auth.Action
)

// The actions that any principal may be granted.
const (
	ActionSession    = auth.ActionSession
	ActionQuery      = auth.ActionQuery
	ActionSubscribe  = auth.ActionSubscribe
	ActionStatus     = auth.ActionStatus
	ActionReadConfig = auth.ActionReadConfig
)

// The actions that are for admins only.
const (
	ActionSnapshot      = auth.ActionSnapshot
	ActionTransfer      = auth.ActionTransfer
	ActionSuspend       = auth.ActionSuspend
	ActionResume        = auth.ActionResume
	ActionShutdown      = auth.ActionShutdown
	ActionActivate      = auth.ActionActivate
	ActionEvents        = auth.ActionEvents
	ActionChangeMembers = auth.ActionChangeMembers
	ActionChangeConfig  = auth.ActionChangeConfig
	ActionWatchers      = auth.ActionWatchers
	ActionListClients   = auth.ActionListClients
	ActionCloseSession  = auth.ActionCloseSession
	ActionListStreams   = auth.ActionListStreams
	ActionBackup        = auth.ActionBackup
	ActionAcceptClock   = auth.ActionAcceptClock
	ActionAcceptLoss    = auth.ActionAcceptLoss
)

// The actions of a locator's requests, whose Kind is in the Request. The second is for admins only.
const (
	ActionLocate      = auth.ActionLocate
	ActionAdminLocate = auth.ActionAdminLocate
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
	return cmp.Or(pki.Validate(c.TLS, c.Cluster, true), access.Validate(c.Access, "access."))
}

// loadKeys returns nil without TLS.
func (c Config) loadKeys() (*pki.Keys, error) {
	keys, _, err := c.loadSecurity()
	return keys, err
}

// loadSecurity reads the files that the config names.
func (c Config) loadSecurity() (*pki.Keys, *access.Guard, error) {
	keys, err := pki.Load(c.TLS, pki.MemberIdentity(c.Cluster, c.ID), c.Logger)
	if err != nil {
		return nil, nil, err
	}
	guard, err := access.NewGuard(access.Config{
		Cluster: c.Cluster, Required: c.authenticates(), Access: c.Access, AccessFile: c.AccessFile,
		Authenticator: c.Authenticator, Authorizer: c.Authorizer, Logger: c.Logger,
	})
	if err == nil && keys != nil {
		keys.RefuseRevoked(guard.CheckRevoked)
	}
	return keys, guard, err
}
