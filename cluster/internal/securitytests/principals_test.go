package securitytests

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/access"
	"github.com/lockstep-rsm/lockstep/internal/pki"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
)

func TestTheServiceSeesEachPrincipalThroughAFailover(t *testing.T) {
	t.Parallel()
	r := startRig(t, 3, nil)
	sessions := map[string]*client.Session{"alice": r.DialAs("alice"), "bob": dial(t, withToken(t, r.anonymous(), bobsToken)), "admin": r.Dial()}
	large := strings.Repeat("0123456789abcdef", 1<<16)
	for round := range 2 {
		for name, s := range sessions {
			assert.Equal(t, name, principalOf(t, s))
		}
		assert.True(t, call(t, sessions["alice"], large) == large, "a message of many records comes back whole") //nolint:testifylint // a diff would be megabytes
		if round == 0 {
			r.Stop(r.Leader())
		}
	}
}

func TestAStrangerIsToldWhyAndLeavesNoTrace(t *testing.T) {
	t.Parallel()
	r := startRig(t, 1, nil)
	r.Sync()
	before, begun := r.Node(1).Status().CommitPosition, time.Now()
	alice, foreigner := r.identity(pki.Client, "alice"), pki.Identity{Cluster: "other", Role: pki.Admin, Name: "eve"}
	for want, config := range map[string]client.Config{
		"a client certificate or a token is required": r.anonymous(),
		"the token is not known":                      withToken(t, r.anonymous(), bobsToken+"x"),
		": the token is not known":                    withToken(t, r.anonymous(), access.HashToken(bobsToken)),
		"a token has at least 16 bytes":               withToken(t, r.anonymous(), "short"),
		"is not signed by an authority in ca_file":    r.holding(t.TempDir(), alice),
		"names no client or admin of cluster":         r.holding(r.certsDir(), foreigner),
		"is a member's, and no client's":              r.holding(r.certsDir(), r.identity(pki.Member, "1")),
		"differ in name or in role":                   withToken(t, r.ConfigAs("alice"), bobsToken),
		"token differ in name or in role":             withToken(t, r.ConfigAs("root"), rootsToken),
	} {
		_, statusErr := client.Status(t.Context(), config)
		_, shutdownErr := client.Shutdown(t.Context(), config)
		for _, err := range []error{dialError(t, config), statusErr, shutdownErr} {
			assert.ErrorIs(t, err, client.ErrDenied)
			assert.ErrorContains(t, err, want)
		}
	}
	assert.LessOrEqual(t, r.Sync(), before+2, "only the term's first checkpoint and its report may have come since")
	warnings := strings.Count(r.log.String(), `level=WARN msg="refused a client`)
	assert.Positive(t, warnings)
	assert.LessOrEqual(t, warnings, 1+int(time.Since(begun)/(10*time.Second)), "strangers cannot flood the log")
	assert.ErrorIs(t, dialError(t, r.Node(1).ClientConfig()), client.ErrDenied, "a node gives no credentials away")
}

type authorizer func(cluster.Request) error

func (f authorizer) Authorize(_ context.Context, r cluster.Request) error { return f(r) }

func TestAnOrdinaryClientIsNeverAnAdmin(t *testing.T) {
	t.Parallel()
	for name, hook := range map[string]cluster.Authorizer{"built in": nil, "lax authorizer": authorizer(func(cluster.Request) error { return nil })} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := startRig(t, 1, func(c *cluster.Config) { c.Authorizer = hook })
			// The admins are named "admin" and "root".
			for _, config := range []client.Config{r.ConfigAs("admin"), r.ConfigAs("root"), withToken(t, r.anonymous(), bobsToken)} {
				transfer := func(ctx context.Context, config client.Config) (client.Position, error) {
					_, err := client.TransferLeader(ctx, config, 0)
					return 0, err
				}
				for _, act := range []func(context.Context, client.Config) (client.Position, error){client.Snapshot, client.Suspend, client.Resume, client.Shutdown, transfer} {
					_, err := act(t.Context(), config)
					assert.ErrorIs(t, err, client.ErrDenied)
					assert.ErrorContains(t, err, "is for admins")
				}
				status, err := client.Status(t.Context(), config)
				require.NoError(t, err)
				assert.False(t, status.Members[0].Suspended)
				assert.Zero(t, status.Members[0].ImagePosition)
			}
			for name, config := range map[string]client.Config{"admin": r.ClientConfig(), "root": withToken(t, r.anonymous(), rootsToken)} {
				_, err := client.Snapshot(t.Context(), config)
				require.NoError(t, err)
				assert.Contains(t, r.log.String(), "principal="+name+" command=snapshot")
			}
		})
	}
}

func TestTheAccessFileTakesEffectWithoutARestart(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "access.yaml")
	write(t, path, "tokens: []\n")
	r := startRig(t, 1, func(c *cluster.Config) { c.Access, c.AccessFile = cluster.Access{}, path })
	alice, bob := r.ConfigAs("alice"), withToken(t, r.anonymous(), bobsToken)
	require.NoError(t, dialError(t, alice))
	require.ErrorIs(t, dialError(t, bob), client.ErrDenied)

	pair, err := tls.LoadX509KeyPair(alice.TLS.CertFile, alice.TLS.KeyFile)
	require.NoError(t, err)
	rules := fmt.Sprintf("tokens:\n  - principal: bob\n    sha256: %s\nrevoked: [%X]\n", access.HashToken(bobsToken), pair.Leaf.SerialNumber)
	write(t, path, rules)
	testkit.Await(t, "bob gets in", func() bool { return dialError(t, bob) == nil })
	assert.ErrorContains(t, dialError(t, alice), "is revoked")

	write(t, path, rules[:50])
	awaitWarning(t, &r.log, "access.yaml: line 3: tokens[0].sha256", func() { assert.NoError(t, dialError(t, bob)) })
	assert.ErrorContains(t, dialError(t, alice), "is revoked")
}

func TestTokensWorkWithoutTLSOnLoopback(t *testing.T) {
	t.Parallel()
	guarded := startNode(t.Context(), t, cluster.Config{Dir: t.TempDir(), Access: cluster.Access{Tokens: tokens()}, Logger: new(testkit.Log).Logger(slog.LevelDebug)}).ClientConfig()
	assert.ErrorIs(t, dialError(t, guarded), client.ErrDenied)
	assert.Equal(t, "bob", principalOf(t, dial(t, withToken(t, guarded, bobsToken))))

	open := startNode(t.Context(), t, cluster.Config{Dir: t.TempDir(), Logger: new(testkit.Log).Logger(slog.LevelDebug)}).ClientConfig()
	assert.Empty(t, principalOf(t, dial(t, open)))
	assert.ErrorContains(t, dialError(t, withToken(t, open, bobsToken)), "not set up for authentication")
}
