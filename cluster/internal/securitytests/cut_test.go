package securitytests

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/pki"
)

func TestWhatIsWithdrawnIsCutAndNothingElse(t *testing.T) {
	t.Parallel()
	alice := func(v *venue) client.Config { return v.ConfigAs("alice") }
	bob := func(v *venue) client.Config { return withToken(v.t, v.anonymous(), bobsToken) }
	others := []string{"carol"}
	for name, c := range map[string]struct {
		who      func(*venue) client.Config
		withdraw func(*venue)
		reason   string
		ends     []string
	}{
		"a revoked certificate": {alice, func(v *venue) { v.revoke(alice(v).TLS.CertFile) }, "is revoked", everything},
		"a removed token":       {bob, func(v *venue) { v.rules.Tokens = v.rules.Tokens[1:] }, "the token is not known", everything},
		"a stream's rule": {
			alice, func(v *venue) { v.rules.Streams[0].Principals = others }, `may not read the stream "trades"`, []string{"subscription"},
		},
		"a value's rule":      {bob, func(v *venue) { v.rules.Config[0].Principals = others }, `may not read the value "band"`, []string{"watch"}},
		"a dependency's rule": {bob, func(v *venue) { v.rules.Config[1].Principals = others }, `may not read the value "tick"`, []string{"watch"}},
		"an admin's flag": {
			func(v *venue) client.Config {
				v.rules.Config[0].Principals = others
				v.publish()
				return withToken(v.t, v.anonymous(), rootsToken)
			},
			func(v *venue) { v.rules.Tokens[1].Admin = false }, `may not read the value "band"`, []string{"watch"},
		},
		"an authority": {
			func(v *venue) client.Config {
				dir, id := v.t.TempDir(), v.identity(pki.Client, "alice")
				write(v.t, filepath.Join(v.dir, "ca.pem"), read(v.t, v.ClientConfig().TLS.CAFile))
				v.trust(read(v.t, v.ClientConfig().TLS.CAFile) + read(v.t, issue(v.t, dir, id, time.Hour).CAFile))
				return v.holding(dir, id)
			},
			func(v *venue) { v.trust(read(v.t, filepath.Join(v.dir, "ca.pem"))) }, "is not signed by an authority in ca_file", everything,
		},
		"an expired certificate": {
			func(v *venue) client.Config {
				issue(v.t, v.certsDir(), v.identity(pki.Client, "alice"), 3*time.Second)
				return alice(v)
			},
			func(*venue) { time.Sleep(2 * time.Second) }, "expired at", everything,
		},
	} {
		t.Run(name, func(t *testing.T) {
			nodes := 1
			if name == "a removed token" {
				nodes = 3 // the client tries each
			}
			inVenue(t, nodes, nil, func(t *testing.T, v *venue) {
				target, bystander := v.use(c.who(v)), v.use(v.ConfigAs("carol"))
				v.expectServed(target)
				require.Zero(t, v.cuts())

				c.withdraw(v)
				v.publish()
				v.expect(target, c.reason, c.ends...)
				v.expectServed(bystander)
				assert.Positive(t, v.cuts())
				assert.Zero(t, v.log.Count("cut a client", "principal=carol"))
			})
		})
	}
}

func TestARenewedCertificateCostsOnlyAReconnect(t *testing.T) {
	inVenue(t, 3, nil, func(t *testing.T, v *venue) {
		holders := []pki.Identity{v.identity(pki.Client, "alice")}
		config := v.ConfigAs("alice")
		for _, id := range v.Members() {
			holders = append(holders, pki.MemberIdentity(config.Cluster, id))
		}
		for _, id := range holders {
			v.renew(id, 6*time.Second)
		}
		v.Stop(v.Members()...)
		v.Restart(v.Members()...)
		term := v.Node(v.Leader()).Status().Term
		u := v.use(config)
		for _, id := range holders {
			v.renew(id, time.Hour)
		}
		time.Sleep(6 * time.Second)
		v.expect(u, "")
		assert.Positive(t, v.log.Count("cut a client", "principal=alice", "expired at"))
		assert.Positive(t, v.log.Count("cut a connection with member", "expired at"))
		assert.Equal(t, term, v.Node(v.Leader()).Status().Term)
	})
}

func TestAFileThatIsBrokenOrBrieflyEmptyCutsNobody(t *testing.T) {
	inVenue(t, 1, nil, func(t *testing.T, v *venue) {
		u := v.use(withToken(t, v.anonymous(), bobsToken))
		write(t, v.accessFile(1), "tokens: [")
		v.expect(u, "")
		assert.Equal(t, 1, v.log.Count("cannot reload the access file"))
		for range 4 {
			write(t, v.accessFile(1), "{}")
			time.Sleep(450 * time.Millisecond)
			v.publish()
			time.Sleep(1800 * time.Millisecond)
		}
		v.expectServed(u)
		assert.Positive(t, v.log.Count("reloaded the access file"))
		assert.Zero(t, v.cuts())
	})
}

func TestMembersWarnOfAStaleFile(t *testing.T) {
	inVenue(t, 2, nil, func(t *testing.T, v *venue) {
		slices.Reverse(v.rules.Tokens)
		v.publish(1)
		time.Sleep(25 * time.Second)
		require.Zero(t, v.log.Count("other access rules"), "the order means nothing")
		v.rules.Revoked = []string{"3F"}
		v.publish(1)
		time.Sleep(25 * time.Second)
		assert.Equal(t, 1, v.log.Count("other access rules", "peers=[2]"))
	})
}

func TestABackupAndASubscriberThatDoNotReadAreCut(t *testing.T) {
	inVenue(t, 1, nil, func(t *testing.T, v *venue) {
		root, s := withToken(t, v.anonymous(), rootsToken), v.Dial()
		subscription, err := client.Subscribe(t.Context(), root, "trades", client.Cursor{})
		require.NoError(t, err)
		defer subscription.Close()
		for range 100 {
			call(t, s, string(make([]byte, 60<<10)))
		}
		readers := func() (n int) {
			clients, err := client.ListClients(t.Context(), v.ClientConfig())
			require.NoError(t, err)
			return len(slices.DeleteFunc(clients.Clients, func(c lockstep.ClientInfo) bool { return c.Name != "trades" }))
		}
		require.Equal(t, 1, readers())
		path := filepath.Join(t.TempDir(), "backup")
		_, err = client.Backup(t.Context(), root, path, client.BackupOptions{Progress: func(cluster.MemberID, int64) {
			v.rules.Tokens[1].Admin = false
			v.publish()
			time.Sleep(400 * time.Millisecond)
		}})
		require.ErrorIs(t, err, client.ErrDenied)
		assert.ErrorContains(t, err, "no admin")
		assert.NoFileExists(t, path)
		assert.Zero(t, readers())
	})
}

func TestHooksAreAskedAgainAndTheirOutageCutsNobody(t *testing.T) {
	var expired, barred, rechecks atomic.Int64
	var outage atomic.Pointer[func(context.Context) error]
	hooks := func(c *cluster.Config) {
		c.Authenticator = authenticator(func(ctx context.Context, c cluster.Credentials) (cluster.Principal, error) {
			fail := outage.Load()
			switch {
			case c.Token != "from the directory":
				return c.Known, nil
			case fail != nil && c.Recheck:
				return cluster.Principal{}, (*fail)(ctx)
			case expired.Load() > 0:
				return cluster.Principal{}, errors.New("the ticket has run out")
			case c.Recheck:
				rechecks.Add(1)
			}
			return cluster.Principal{Name: "alice"}, nil
		})
		c.Authorizer = authorizer(func(r cluster.Request) error {
			if barred.Load() > 0 && r.Principal.Name == "alice" && r.Action == cluster.ActionSubscribe {
				return errors.New("no")
			}
			return nil
		})
	}
	inVenue(t, 1, hooks, func(t *testing.T, v *venue) {
		u, bystander := v.use(withToken(t, v.anonymous(), "from the directory")), v.use(v.ConfigAs("carol"))
		time.Sleep(promised)
		assert.InDelta(t, 2, rechecks.Load(), 1, "one call in each round answers for all of a token's connections")
		for _, fail := range []func(context.Context) error{
			func(context.Context) error { return cluster.ErrTryAgain },
			func(context.Context) error { return &net.OpError{Op: "dial", Err: errors.New("connection refused")} },
			func(context.Context) error { panic("the directory is on fire") },
			func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() },
		} {
			outage.Store(&fail)
			v.expect(u, "")
		}
		require.Zero(t, v.cuts())
		assert.Positive(t, v.log.Count("level=WARN", "so they stay"))

		barred.Store(1) // while the authenticator still hangs
		v.expect(u, "may not read the stream", "subscription")
		delete(u, "subscription")
		outage.Store(nil)
		time.Sleep(promised)
		expired.Store(1)
		v.expect(u, "the credentials were not accepted", "session", "idle session", "query", "watch")
		assert.Positive(t, v.log.Count("cut a client", "the ticket has run out"))
		v.expectServed(bystander)
	})
}

// It runs on real sockets, which the message path writes to in a way of its own.
func TestASessionThatFloodsAndDoesNotReceiveIsCut(t *testing.T) {
	t.Parallel()
	v := &venue{rig: &rig{t: t}, dir: t.TempDir()}
	v.publish()
	v.rig = startRig(t, 1, func(c *cluster.Config) { c.Access, c.AccessFile = cluster.Access{}, v.accessFile(1) })
	config := v.ConfigAs("alice")
	s := dial(t, config)
	v.revoke(config.TLS.CertFile)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	var err error
	for message := make([]byte, 1<<10); err == nil; {
		_, err = s.Send(ctx, message)
	}
	require.ErrorIs(t, err, client.ErrDenied)
	assert.ErrorContains(t, err, "is revoked")
	awaitWarning(t, &v.log, "cut a client", nil)
}

func TestANewKeyThatIsInPlaceBeforeTheRevocationCostsOnlyAReconnect(t *testing.T) {
	inVenue(t, 1, nil, func(t *testing.T, v *venue) {
		config := v.ConfigAs("alice")
		u, leaked := v.use(config), filepath.Join(v.dir, "leaked.pem")
		require.NoError(t, os.Rename(config.TLS.CertFile, leaked))
		require.NoError(t, os.Remove(config.TLS.KeyFile))
		issue(t, v.certsDir(), v.identity(pki.Client, "alice"), time.Hour)
		v.revoke(leaked)
		v.expect(u, "")
		assert.Positive(t, v.log.Count("cut a client", "is revoked"))
	})
}

// The loop is that of the manual, which would spin if an error that matches ErrUnavailable had ended the watch.
func TestAWatchOutlastsAMistakeInTheAccessFile(t *testing.T) {
	inVenue(t, 1, nil, func(t *testing.T, v *venue) {
		config := withToken(t, v.anonymous(), bobsToken)
		config.ReconnectTimeout, config.Logger = time.Second, slog.New(slog.DiscardHandler)
		w, err := client.WatchConfig(t.Context(), config, client.WatchOptions{}, "band")
		require.NoError(t, err)
		defer w.Close()
		require.NoError(t, errorOf(w.Receive(t.Context())))
		w.Ack()

		v.rules.Tokens = v.rules.Tokens[1:]
		v.publish()
		_, err = w.Receive(t.Context())
		require.ErrorIs(t, err, client.ErrDenied)
		v.rules.Tokens = tokens()
		v.publish()
		v.set("band", "tick")
		for tries := 0; errors.Is(err, client.ErrUnavailable) && tries < 3; tries++ {
			_, err = w.Receive(t.Context())
		}
		assert.NoError(t, err)
	})
}
