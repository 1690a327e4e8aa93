package access

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"path/filepath"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster/auth"
	"github.com/lockstep-rsm/lockstep/internal/private"
)

const crowd = 10_000

func tokenOf(i int) string { return fmt.Sprintf("token-%020d", i) }

// admitCrowd gives each connection a token of its own, and a subscription.
func admitCrowd(t testing.TB, c Config, cut func(*Denial)) *Register {
	c.Required, c.Access.Streams = true, []auth.StreamRule{{Principals: []string{"*"}, Read: []string{"trades"}}}
	guard, err := NewGuard(c)
	require.NoError(t, err)
	r := NewRegister(guard, nil, slog.New(slog.DiscardHandler))
	for i := range crowd {
		credentials := auth.Credentials{Token: auth.Secret(tokenOf(i)), From: &net.TCPAddr{Port: i}}
		p, denial := r.Admit(t.Context(), Connection{Credentials: credentials, Cut: cut}, func() {})
		require.Nil(t, denial)
		require.Nil(t, p.Authorize(t.Context(), auth.Request{Action: auth.ActionSubscribe, Stream: "trades"}, func() {}))
	}
	return r
}

// expiring takes every token once.
type expiring struct{ rechecks atomic.Int64 }

func (e *expiring) Authenticate(_ context.Context, c auth.Credentials) (auth.Principal, error) {
	if c.Recheck {
		e.rechecks.Add(1)
		return auth.Principal{}, assert.AnError
	}
	return auth.Principal{Name: "alice"}, nil
}

func TestACrowdDoesNotSwampAHook(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var cuts atomic.Int64
		hook := new(expiring)
		r := admitCrowd(t, Config{Authenticator: hook}, func(*Denial) { cuts.Add(1) })
		go r.Run(t.Context())
		time.Sleep(12 * time.Second)
		assert.InDelta(t, 10*500, hook.rechecks.Load(), 1)
		time.Sleep(11 * time.Second)
		assert.EqualValues(t, crowd, cuts.Load())
		assert.Empty(t, r.permits())
	})
}

// trusting goes by the built-in rules.
type trusting struct{}

func (trusting) Authenticate(_ context.Context, c auth.Credentials) (auth.Principal, error) {
	return c.Known, nil
}

func TestATokensOlderConnectionDoesNotAnswerForOneThatHasGainedRights(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		file, logger := filepath.Join(t.TempDir(), "access.yaml"), slog.New(slog.DiscardHandler)
		list := func(admin bool) {
			require.NoError(t, private.Replace(file, fmt.Appendf(nil, "tokens: [{principal: bob, sha256: %s, admin: %t}]", HashToken(tokenOf(0)), admin)))
		}
		list(false)
		guard, err := NewGuard(Config{Required: true, AccessFile: file, Authenticator: trusting{}, Logger: logger})
		require.NoError(t, err)
		r := NewRegister(guard, nil, logger)
		for _, admin := range []bool{false, true} {
			list(admin)
			credentials := auth.Credentials{Token: auth.Secret(tokenOf(0)), From: new(net.TCPAddr)}
			p, denial := r.Admit(t.Context(), Connection{Credentials: credentials, Cut: func(d *Denial) { t.Error(d) }}, func() {})
			require.Nil(t, denial)
			require.Equal(t, admin, p.Principal().Admin)
		}
		go r.Run(t.Context())
		time.Sleep(30 * roundPause) // either may come first in a round
		assert.Len(t, r.permits(), 2)
	})
}

func BenchmarkSweep(b *testing.B) {
	var c Config
	for i := range crowd {
		c.Access.Tokens = append(c.Access.Tokens, auth.Token{Principal: fmt.Sprint("user-", i), SHA256: HashToken(tokenOf(i))})
	}
	r := admitCrowd(b, c, func(d *Denial) { b.Error(d) })
	b.Run("same rules", func(b *testing.B) {
		for b.Loop() {
			r.sweep()
		}
	})
	b.Run("new rules", func(b *testing.B) {
		for b.Loop() {
			changed := *r.guard.lastRules()
			r.guard.lastRules = func() *rules { return &changed }
			r.sweep()
		}
	})
}
