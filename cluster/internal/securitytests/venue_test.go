package securitytests

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"log/slog"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/cluster/clustertest"
	"github.com/lockstep-rsm/lockstep/internal/pki"
	"github.com/lockstep-rsm/lockstep/internal/private"
	"github.com/lockstep-rsm/lockstep/service"
)

// promised is the time within which a connection is cut.
const promised = 5 * time.Second

// ticker echoes and publishes each message, and answers any query.
type ticker struct {
	whoami
	cluster service.Cluster
}

func (s *ticker) OnStart(c service.Cluster, _ *service.Snapshot) error {
	s.cluster = c
	return nil
}

func (s *ticker) OnSessionMessage(from *service.ClientSession, msg []byte) {
	from.Offer(msg[:1])
	_ = s.cluster.Publish("trades", msg) // it fails only for a bad name or size
}

func (*ticker) OnQuery(service.Query) (service.Answer, error) { return service.Answer{}, nil }

// venue is a rig in simulated time, whose members each have an access file.
type venue struct {
	*rig
	dir   string
	rules cluster.Access
}

func inVenue(t *testing.T, nodes int, configure func(*cluster.Config), test func(*testing.T, *venue)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		everyone := []string{"alice", "bob", "root", "carol"}
		v := &venue{rig: &rig{t: t}, dir: t.TempDir(), rules: cluster.Access{
			Tokens:  tokens(),
			Streams: []cluster.StreamRule{{Principals: everyone, Read: []string{"trades"}}},
			Config:  []cluster.StreamRule{{Principals: everyone, Read: []string{"band"}}, {Principals: everyone, Read: []string{"tick"}}},
		}}
		v.publish()
		options := clustertest.Options{Nodes: nodes, TLS: true, Simulate: true, Configure: func(c *cluster.Config) {
			c.Logger, c.AccessFile = v.log.Logger(slog.LevelInfo), v.accessFile(c.ID)
			if configure != nil {
				configure(c)
			}
		}}
		v.Cluster = clustertest.Start(t, func() service.ClusteredService { return new(ticker) }, options)
		v.set("tick")
		v.set("band", "tick")
		test(t, v)
	})
}

func (v *venue) accessFile(id cluster.MemberID) string {
	return filepath.Join(v.dir, fmt.Sprintf("access-%d.yaml", id))
}

// publish gives the rules to some members, or to all that a test may have.
func (v *venue) publish(members ...cluster.MemberID) {
	if members == nil {
		members = []cluster.MemberID{1, 2, 3, 4, 5}
	}
	text, err := json.Marshal(map[string]any{
		"tokens": tokenEntries(v.rules.Tokens), "streams": ruleEntries(v.rules.Streams), "config": ruleEntries(v.rules.Config),
		"revoked": append([]string{}, v.rules.Revoked...),
	})
	require.NoError(v.t, err)
	for _, id := range members {
		write(v.t, v.accessFile(id), string(text))
	}
}

func tokenEntries(tokens []cluster.Token) []map[string]any {
	entries := []map[string]any{}
	for _, token := range tokens {
		entries = append(entries, map[string]any{"principal": token.Principal, "sha256": token.SHA256, "admin": token.Admin})
	}
	return entries
}

func ruleEntries(rules []cluster.StreamRule) []map[string]any {
	entries := []map[string]any{}
	for _, rule := range rules {
		entries = append(entries, map[string]any{"principals": rule.Principals, "read": rule.Read})
	}
	return entries
}

func (v *venue) set(name string, dependsOn ...string) {
	_, err := client.SetValue(v.t.Context(), v.ClientConfig(), client.Set{Name: name, DependsOn: dependsOn})
	require.NoError(v.t, err)
}

func (v *venue) revoke(certFile string) {
	block, _ := pem.Decode([]byte(read(v.t, certFile)))
	certificate, err := x509.ParseCertificate(block.Bytes)
	require.NoError(v.t, err)
	v.rules.Revoked = append(v.rules.Revoked, certificate.SerialNumber.Text(16))
	v.publish()
}

func (v *venue) renew(id pki.Identity, life time.Duration) {
	authority, err := pki.OpenAuthority(v.certsDir())
	require.NoError(v.t, err)
	_, err = authority.Renew(id, life)
	require.NoError(v.t, err)
}

func (v *venue) trust(bundle string) {
	require.NoError(v.t, private.Replace(v.ClientConfig().TLS.CAFile, []byte(bundle)))
}

func (v *venue) cuts() int { return v.log.Count("level=WARN", "cut a client") }

// activity is one thing that a client keeps doing, until its first error.
type activity struct {
	served atomic.Int64
	err    atomic.Pointer[error]
}

// user does everything that a client can, by the name of each activity.
type user map[string]*activity

var everything = []string{"session", "idle session", "query", "subscription", "watch"}

// use starts a user whose client gives up after a second without a node.
func (v *venue) use(config client.Config) user {
	t, u := v.t, user{}
	config.ReconnectTimeout, config.Logger = time.Second, slog.New(slog.DiscardHandler)
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	keep := func(name string, step func() error) {
		a := new(activity)
		u[name] = a
		running.Go(func() {
			err := step()
			for ; err == nil; err = step() {
				a.served.Add(1)
				if name == "session" || name == "query" {
					time.Sleep(250 * time.Millisecond)
				}
			}
			a.err.Store(&err)
		})
	}
	busy, idle := dial(t, config), dial(t, config)
	reader, err := client.NewReader(config)
	require.NoError(t, err)
	t.Cleanup(reader.Close)
	subscription, err := client.Subscribe(ctx, config, "trades", client.Cursor{})
	require.NoError(t, err)
	t.Cleanup(subscription.Close)
	watch, err := client.WatchConfig(ctx, config, client.WatchOptions{Name: "pricer"}, "band")
	require.NoError(t, err)
	t.Cleanup(watch.Close)
	t.Cleanup(func() {
		stop()
		running.Wait()
	})
	keep("session", func() error { return errorOf(busy.Call(ctx, []byte("buy"))) })
	keep("idle session", func() error { return errorOf(idle.Receive(ctx)) })
	keep("query", func() error { return errorOf(reader.Query(ctx, nil)) })
	keep("subscription", func() error { return errorOf(subscription.ReceiveBatch(ctx, make([]client.Event, 100))) })
	keep("watch", func() error {
		defer watch.Ack()
		return errorOf(watch.Receive(ctx))
	})
	return u
}

func errorOf[T any](_ T, err error) error { return err }

// expect waits for as long as a cut may take. By then the activities that are named must have ended with ErrDenied and
// the reason, and the others must still be served.
func (v *venue) expect(u user, reason string, ended ...string) {
	v.t.Helper()
	time.Sleep(promised)
	going := user{}
	for name, a := range u {
		going[name] = a
	}
	for _, name := range ended {
		delete(going, name)
		err := u[name].err.Load()
		require.NotNil(v.t, err, "%s goes on", name)
		assert.ErrorIs(v.t, *err, client.ErrDenied, name)
		assert.ErrorContains(v.t, *err, reason, name)
	}
	v.expectServed(going)
}

func (v *venue) expectServed(u user) {
	v.t.Helper()
	before := map[string]int64{}
	for name, a := range u {
		before[name] = a.served.Load()
	}
	v.set("band", "tick")
	time.Sleep(time.Second)
	for name, a := range u {
		if err := a.err.Load(); err != nil {
			v.t.Errorf("%s has ended: %v", name, *err)
		} else if name != "idle session" && name != "watch" {
			assert.Greater(v.t, a.served.Load(), before[name], "%s stands still", name)
		}
	}
}
