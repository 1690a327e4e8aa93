package access

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"

	"github.com/lockstep-rsm/lockstep/cluster/auth"
	"github.com/lockstep-rsm/lockstep/internal/private"
	"github.com/lockstep-rsm/lockstep/internal/settings"
)

// Config is what a guard is made of.
type Config struct {
	Cluster string
	// Required is whether clients are authenticated at all.
	Required bool
	// AccessFile, if set, stands in for Access.
	Access        auth.Access
	AccessFile    string
	Authenticator auth.Authenticator
	Authorizer    auth.Authorizer
	Logger        *slog.Logger
}

// Guard applies a node's rules and its embedder's hooks. The zero value lets everyone in, as a nameless admin.
type Guard struct {
	config Config
	// rules looks at the access file first, and lastRules does not.
	rules, lastRules func() *rules
	// calls counts the hooks that are running, those that were given up too.
	calls atomic.Int64
}

// NewGuard reads the access file, if there is one.
func NewGuard(c Config) (*Guard, error) {
	if c.AccessFile == "" {
		fixed, err := compile(c.Access, "access.")
		get := func() *rules { return fixed }
		return &Guard{config: c, rules: get, lastRules: get}, err
	}
	value, err := private.NewReloader("the access file", c.Logger, func([][]byte) (r *rules, err error) {
		var access auth.Access
		err = settings.Load(c.AccessFile, &access, func() (err error) {
			r, err = compile(access, "")
			return err
		})
		return r, err
	}, private.File{Path: c.AccessFile})
	if err != nil {
		return nil, fmt.Errorf("access_file: %w", err)
	}
	return &Guard{config: c, rules: value.Get, lastRules: value.Current}, nil
}

// CheckRevoked returns an error for a certificate that the rules list as revoked.
func (g *Guard) CheckRevoked(certificate *x509.Certificate) error {
	if denial := g.rules().refuseRevoked(certificate); denial != nil {
		return denial
	}
	return nil
}

// Digest is the same for two guards whose rules in force have the same entries, in whatever order.
func (g *Guard) Digest() string { return g.lastRules().digest }

// Denial is a guard's error. Its text is for the client, and Detail for the node's log only.
type Denial struct {
	Text, Detail string
	// Temporary is set if nothing was decided. Final is set if the credentials were withdrawn on purpose, so that
	// their client need not wait for a rotation to finish.
	Temporary, Final bool
}

func (d *Denial) Error() string { return d.Text }

// authenticate fills in c.Known. It calls waiting now and then while a hook takes its time.
func (g *Guard) authenticate(ctx context.Context, c *auth.Credentials, waiting func()) (auth.Principal, *Denial) {
	if !g.config.Required {
		if c.Token != "" {
			return auth.Principal{}, &Denial{Text: "the client sent a token, and this node is not set up for authentication"}
		}
		return auth.Principal{Admin: true}, nil
	}
	rules := g.rules()
	if denial := rules.refuseRevoked(c.Certificate); denial != nil {
		return auth.Principal{}, denial
	}
	var err error
	c.Known, err = identify(g.config.Cluster, *c, rules.holder)
	switch {
	case g.config.Authenticator != nil:
		return g.askAuthenticator(ctx, *c, waiting)
	case err != nil:
		return auth.Principal{}, &Denial{Text: err.Error()}
	}
	return c.Known, nil
}

func (g *Guard) askAuthenticator(ctx context.Context, c auth.Credentials, waiting func()) (auth.Principal, *Denial) {
	h := hook{name: "authenticator", refusal: "the credentials were not accepted", secret: c.Token, recheck: c.Recheck, waiting: waiting}
	return g.call(ctx, h, func(ctx context.Context) (auth.Principal, error) {
		principal, err := g.config.Authenticator.Authenticate(ctx, c)
		switch {
		case err != nil:
			return auth.Principal{}, err
		case len(c.Token) >= MinTokenBytes && redact(principal.Name, c.Token) != principal.Name:
			return auth.Principal{}, errors.New("it put the token in the principal's name, which goes into the log")
		}
		return principal, CheckName(principal.Name)
	})
}

// decide returns the request with its Granted.
func (g *Guard) decide(ctx context.Context, r auth.Request, waiting func()) (auth.Request, *Denial) {
	if forAdmins(r.Action) && !r.Principal.Admin {
		return r, &Denial{Text: fmt.Sprintf("%s is for admins, and %q is none; use an admin's certificate or token", r.Action, r.Principal.Name)}
	}
	// The file is not read for a request that no rule is about, such as each query.
	hasRules := r.Action == auth.ActionSubscribe || r.Action == auth.ActionReadConfig
	r.Granted = !g.config.Required || !hasRules || g.rules().allow(r)
	switch {
	case g.config.Authorizer != nil:
		return r, g.askAuthorizer(ctx, r, waiting)
	case !r.Granted:
		return r, &Denial{Text: refusalOf(r)}
	}
	return r, nil
}

func (g *Guard) askAuthorizer(ctx context.Context, r auth.Request, waiting func()) *Denial {
	h := hook{name: "authorizer", refusal: refusalOf(r), recheck: r.Recheck, waiting: waiting}
	_, denial := g.call(ctx, h, func(ctx context.Context) (auth.Principal, error) {
		return r.Principal, g.config.Authorizer.Authorize(ctx, r)
	})
	return denial
}

func refusalOf(r auth.Request) string {
	switch {
	case r.Action == auth.ActionSubscribe:
		return fmt.Sprintf("%q may not read the stream %.256q", r.Principal.Name, r.Stream)
	case r.Action == auth.ActionReadConfig && r.Prefix:
		return fmt.Sprintf("%q may not read all the values that match %.257q", r.Principal.Name, r.Value+"*")
	case r.Action == auth.ActionReadConfig:
		return fmt.Sprintf("%q may not read the value %.256q", r.Principal.Name, r.Value)
	}
	return fmt.Sprintf("%q is not allowed this request: %s", r.Principal.Name, r.Action)
}
