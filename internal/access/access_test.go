package access

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster/auth"
)

func newGuard(t *testing.T, c Config) *Guard {
	c.Required = true
	g, err := NewGuard(c)
	require.NoError(t, err)
	return g
}

// Authenticate and Authorize ask a guard without a connection.

func (g *Guard) Authenticate(ctx context.Context, c auth.Credentials, waiting func()) (auth.Principal, *Denial) {
	return g.authenticate(ctx, &c, waiting)
}

func (g *Guard) Authorize(ctx context.Context, r auth.Request, waiting func()) *Denial {
	_, denial := g.decide(ctx, r, waiting)
	return denial
}

func TestStreamsAreGrantedOneByOne(t *testing.T) {
	g := newGuard(t, Config{Access: auth.Access{Streams: []auth.StreamRule{
		{Principals: []string{"*"}, Read: []string{"trades", "depth/*", "fills/{principal}", "accounts/{principal}/*"}},
		{Principals: []string{"auditor", "risk"}, Read: []string{"fills/*"}},
	}}})
	for _, c := range []struct {
		principal, stream string
		want              bool
	}{
		{"alice", "trades", true},
		{"alice", "trades/private", false},
		{"alice", "Trades", false},
		{"alice", "depth/ABC", true},
		{"alice", "depth", false},
		{"alice", "fills/alice", true},
		{"alice", "fills/bob", false},
		{"al", "fills/alice", false},
		{"alice", "fills/{principal}", false},
		{"alice", "accounts/alice/cash", true},
		{"al", "accounts/alice/cash", false},
		{"alice/cash", "accounts/alice/cash/usd", false},
		{"alice/cash", "trades", true},
		{"*", "fills/alice", false},
		{"a*", "fills/alice", false},
		{"risk", "fills/alice", true},
		{"risk", "", false},
	} {
		for _, admin := range []bool{false, true} {
			denial := g.Authorize(t.Context(), auth.Request{Principal: auth.Principal{Name: c.principal, Admin: admin}, Action: auth.ActionSubscribe, Stream: c.stream}, nil)
			assert.Equal(t, c.want, denial == nil, "%s reads %s", c.principal, c.stream)
		}
	}
}

func TestWhatIsAllowedWithoutRules(t *testing.T) {
	guarded, open := newGuard(t, Config{}), new(Guard)
	anyone, denial := open.Authenticate(t.Context(), auth.Credentials{}, nil)
	require.Nil(t, denial)
	for action, want := range map[auth.Action]bool{auth.ActionSession: true, auth.ActionQuery: true, auth.ActionStatus: true, auth.ActionSubscribe: false, auth.ActionShutdown: false, "a new one": false} {
		assert.Equal(t, want, guarded.Authorize(t.Context(), auth.Request{Principal: auth.Principal{Name: "alice"}, Action: action, Stream: "s", Granted: true}, nil) == nil, action)
		assert.Nil(t, open.Authorize(t.Context(), auth.Request{Principal: anyone, Action: action, Stream: "s"}, nil), action)
	}
}

func TestBadRulesAreNamed(t *testing.T) {
	const token = "0123456789abcdefXYZ"
	hash := HashToken(token)
	reading := func(pattern string) auth.Access {
		return auth.Access{Streams: []auth.StreamRule{{Principals: []string{"*"}, Read: []string{pattern}}}}
	}
	for want, access := range map[string]auth.Access{
		"tokens[0].principal: a principal's name is": {Tokens: []auth.Token{{Principal: "a\nb", SHA256: hash}}},
		"tokens[0].sha256: expected the 64 hex":      {Tokens: []auth.Token{{Principal: "a", SHA256: token}}},
		"tokens[1].sha256: the same token":           {Tokens: []auth.Token{{Principal: "a", SHA256: hash}, {Principal: "b", SHA256: strings.ToUpper(hash), Admin: true}}},
		"streams[0].principals: at least one":        {Streams: []auth.StreamRule{{Read: []string{"a"}}}},
		"streams[0].read: at least one":              {Streams: []auth.StreamRule{{Principals: []string{"a"}}}},
		`"a/*/b" is not a name`:                      reading("a/*/b"),
		`in "fills/{principal}*", braces`:            reading("fills/{principal}*"),
		`in "fills/{user}", braces`:                  reading("fills/{user}"),
		`revoked[0]: "alice" is not a serial`:        {Revoked: []string{"alice"}},
	} {
		err := Validate(access, "")
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), token)
	}
}

type authenticator func(context.Context) (auth.Principal, error)

func (f authenticator) Authenticate(ctx context.Context, _ auth.Credentials) (auth.Principal, error) {
	return f(ctx)
}

func TestAHookThatDoesNotDecideLetsNobodyIn(t *testing.T) {
	admin := auth.Principal{Name: "root", Admin: true}
	for _, c := range []struct {
		want      string
		temporary bool
		hook      authenticator
	}{
		{"panicked", true, func(context.Context) (auth.Principal, error) { panic("no") }},
		{"panicked", true, func(context.Context) (auth.Principal, error) { runtime.Goexit(); return admin, nil }},
		{"cannot decide", true, func(context.Context) (auth.Principal, error) { return admin, fmt.Errorf("down: %w", auth.ErrTryAgain) }},
		{"not accepted", false, func(context.Context) (auth.Principal, error) { return admin, errors.New("no") }},
		{"not accepted", false, func(context.Context) (auth.Principal, error) { return auth.Principal{Admin: true}, nil }},
		{"not accepted", false, func(context.Context) (auth.Principal, error) {
			return auth.Principal{Name: strings.Repeat("x", 257)}, nil
		}},
		{"not accepted", false, func(context.Context) (auth.Principal, error) { return auth.Principal{Name: "\x1b[2J"}, nil }},
	} {
		principal, denial := newGuard(t, Config{Authenticator: c.hook}).Authenticate(t.Context(), auth.Credentials{}, func() {})
		require.NotNil(t, denial, c.want)
		assert.Contains(t, denial.Text, c.want)
		assert.Equal(t, c.temporary, denial.Temporary, c.want)
		assert.Zero(t, principal)
	}
}

func TestHungHooksAreGivenUpAndBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		release := make(chan struct{})
		g := newGuard(t, Config{Authenticator: authenticator(func(context.Context) (auth.Principal, error) {
			<-release
			return auth.Principal{Name: "late"}, nil
		})})
		start, signs := time.Now(), 0
		_, denial := g.Authenticate(t.Context(), auth.Credentials{}, func() { signs++ })
		assert.Equal(t, &Denial{Text: "the node's authenticator did not answer within 5s", Temporary: true}, denial)
		assert.Equal(t, hookTimeout, time.Since(start))
		assert.GreaterOrEqual(t, signs, 9, "the client hears from the node meanwhile")

		for range maxCalls - 1 {
			go func() { _, _ = g.Authenticate(t.Context(), auth.Credentials{}, func() {}) }()
		}
		synctest.Wait()
		_, denial = g.Authenticate(t.Context(), auth.Credentials{}, nil)
		assert.Contains(t, denial.Text, "4096 calls running")

		close(release)
		synctest.Wait()
		_, denial = g.Authenticate(t.Context(), auth.Credentials{}, nil)
		assert.Nil(t, denial)
	})
}
