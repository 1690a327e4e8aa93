package securitytests

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
)

type authenticator func(context.Context, cluster.Credentials) (cluster.Principal, error)

func (f authenticator) Authenticate(ctx context.Context, c cluster.Credentials) (cluster.Principal, error) {
	return f(ctx, c)
}

func TestAnAuthenticatorThatHangsOrPanicsHoldsUpNobodyElse(t *testing.T) {
	t.Parallel()
	const crowd = 40
	var hung, panics atomic.Int64
	release := make(chan struct{})
	r := startRig(t, 1, func(c *cluster.Config) {
		c.MaxUnauthenticated = 16
		c.Authenticator = authenticator(func(_ context.Context, c cluster.Credentials) (cluster.Principal, error) {
			switch c.Token {
			case "hang":
				hung.Add(1)
				<-release
				return cluster.Principal{Name: "slow"}, nil
			case "panic":
				if panics.Add(1) == 1 {
					panic("the directory is on fire")
				}
				return cluster.Principal{Name: "second try"}, nil
			case "wrong":
				return cluster.Principal{Name: "root", Admin: true}, errors.New("no such user in ldap.internal")
			}
			return c.Known, nil
		})
	})
	slow, errs := withToken(t, r.anonymous(), "hang"), make(chan error, crowd)
	for range crowd {
		go func() {
			s, err := client.Dial(t.Context(), slow)
			if err == nil {
				err = s.Close(t.Context())
			}
			errs <- err
		}()
	}
	testkit.Await(t, "more calls hang than the gate has places", func() bool { return hung.Load() >= crowd })

	assert.Equal(t, "alice", principalOf(t, r.DialAs("alice")))
	assert.Equal(t, "second try", principalOf(t, dial(t, withToken(t, r.anonymous(), "panic"))))
	awaitWarning(t, &r.log, "the directory is on fire", nil)
	err := dialError(t, withToken(t, r.anonymous(), "wrong"))
	assert.ErrorIs(t, err, client.ErrDenied)
	assert.NotContains(t, err.Error(), "ldap.internal")
	awaitWarning(t, &r.log, "ldap.internal", nil)
	assert.ErrorIs(t, dialError(t, r.anonymous()), client.ErrDenied, "a principal without a name is nobody")

	close(release)
	for range crowd {
		require.NoError(t, <-errs)
	}
}

func TestAnAuthorizerHasTheLastWord(t *testing.T) {
	t.Parallel()
	r := startRig(t, 1, func(c *cluster.Config) {
		c.Authorizer = authorizer(func(r cluster.Request) error {
			if r.Action == cluster.ActionShutdown || (r.Principal.Name == "monitor" && r.Action != cluster.ActionStatus) {
				return errors.New("no")
			}
			return nil
		})
	})
	assert.ErrorIs(t, dialError(t, r.ConfigAs("monitor")), client.ErrDenied)
	_, err := client.Status(t.Context(), r.ConfigAs("monitor"))
	assert.NoError(t, err)
	_, err = client.Shutdown(t.Context(), r.ClientConfig())
	assert.ErrorIs(t, err, client.ErrDenied)
	_, err = client.Snapshot(t.Context(), r.ClientConfig())
	assert.NoError(t, err)
}
