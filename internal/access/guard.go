package access

import (
	"context"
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
	rules  func() *rules
	// calls counts the hooks that are running, those that were given up too.
	calls atomic.Int64
}

// NewGuard reads the access file, if there is one.
func NewGuard(c Config) (*Guard, error) {
	if c.AccessFile == "" {
		fixed, err := compile(c.Access, "access.")
		return &Guard{config: c, rules: func() *rules { return fixed }}, err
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
	return &Guard{config: c, rules: value.Get}, nil
}

// Refresh looks at the access file, so that a change is logged without waiting for a client.
func (g *Guard) Refresh() {
	if g.rules != nil {
		g.rules()
	}
}

// Denial is a guard's error. Its text is for the client, and Detail for the node's log only.
type Denial struct {
	Text, Detail string
	// Temporary is set if nothing was decided.
	Temporary bool
}

func (d *Denial) Error() string { return d.Text }

// Authenticate fills in c.Known. It calls waiting now and then while a hook takes its time.
func (g *Guard) Authenticate(ctx context.Context, c auth.Credentials, waiting func()) (auth.Principal, *Denial) {
	if !g.config.Required {
		if c.Token != "" {
			return auth.Principal{}, &Denial{Text: "the client sent a token, and this node is not set up for authentication"}
		}
		return auth.Principal{Admin: true}, nil
	}
	rules := g.rules()
	if c.Certificate != nil && rules.isRevoked(c.Certificate) {
		return auth.Principal{}, &Denial{Text: fmt.Sprintf("the certificate with serial number %X is revoked", c.Certificate.SerialNumber)}
	}
	var err error
	c.Known, err = rules.identify(g.config.Cluster, c)
	if g.config.Authenticator == nil {
		if err != nil {
			return auth.Principal{}, &Denial{Text: err.Error()}
		}
		return c.Known, nil
	}
	h := hook{name: "authenticator", refusal: "the credentials were not accepted", secret: c.Token, waiting: waiting}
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

// Authorize fills in r.Granted.
func (g *Guard) Authorize(ctx context.Context, r auth.Request, waiting func()) *Denial {
	if forAdmins(r.Action) && !r.Principal.Admin {
		return &Denial{Text: fmt.Sprintf("%s is for admins, and %q is none; use an admin's certificate or token", r.Action, r.Principal.Name)}
	}
	r.Granted = !g.config.Required || r.Action != auth.ActionSubscribe || g.rules().mayRead(r.Principal.Name, r.Stream)
	refusal := fmt.Sprintf("%q is not allowed this request: %s", r.Principal.Name, r.Action)
	if r.Action == auth.ActionSubscribe {
		refusal = fmt.Sprintf("%q may not read the stream %.256q", r.Principal.Name, r.Stream)
	}
	if r.Action == auth.ActionReadConfig {
		r.Granted = !g.config.Required || r.Principal.Admin || grants(g.rules().config, r.Principal.Name, r.Value, r.Prefix)
		refusal = fmt.Sprintf("%q may not read the value %.256q", r.Principal.Name, r.Value)
		if r.Prefix {
			refusal = fmt.Sprintf("%q may not read all the values that match %.257q", r.Principal.Name, r.Value+"*")
		}
	}
	if g.config.Authorizer == nil {
		if !r.Granted {
			return &Denial{Text: refusal}
		}
		return nil
	}
	_, denial := g.call(ctx, hook{name: "authorizer", refusal: refusal, waiting: waiting}, func(ctx context.Context) (auth.Principal, error) {
		return r.Principal, g.config.Authorizer.Authorize(ctx, r)
	})
	return denial
}
