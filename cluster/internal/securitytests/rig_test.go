package securitytests

import (
	"context"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/cluster/clustertest"
	"github.com/lockstep-rsm/lockstep/cluster/internal/testrig"
	"github.com/lockstep-rsm/lockstep/internal/access"
	"github.com/lockstep-rsm/lockstep/internal/pki"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
	"github.com/lockstep-rsm/lockstep/service"
)

const (
	patience = testkit.Patience

	bobsToken  = "bob-0123456789-abcdefghij"
	rootsToken = "root-0123456789-abcdefghij"
)

// whoami answers an empty message with the sender's principal, and echoes any other.
type whoami struct{ service.Base }

func (whoami) OnStart(service.Cluster, *service.Snapshot) error { return nil }
func (whoami) OnTakeSnapshot(io.Writer) error                   { return nil }

func (whoami) OnSessionMessage(s *service.ClientSession, msg []byte) {
	if len(msg) == 0 {
		msg = []byte(s.Principal())
	}
	s.Offer(msg)
}

func newWhoami() service.ClusteredService { return whoami{} }

// awaitWarning waits for one with some text, and calls prompt, if it is set, meanwhile.
func awaitWarning(t *testing.T, log *testkit.Log, text string, prompt func()) {
	t.Helper()
	testkit.Await(t, "a warning says "+text, func() bool {
		if prompt != nil {
			prompt()
		}
		return log.Count("level=WARN", text) > 0
	})
}

// rig is a cluster with TLS that also takes the tokens of bob, and of the admin root.
type rig struct {
	*clustertest.Cluster
	t   *testing.T
	log testkit.Log
}

func tokens() []cluster.Token {
	return []cluster.Token{{Principal: "bob", SHA256: access.HashToken(bobsToken)}, {Principal: "root", SHA256: access.HashToken(rootsToken), Admin: true}}
}

func startRig(t *testing.T, nodes int, configure func(*cluster.Config)) *rig {
	r := &rig{t: t}
	r.Cluster = clustertest.Start(t, newWhoami, clustertest.Options{Nodes: nodes, TLS: true, Configure: func(c *cluster.Config) {
		c.Logger, c.Access.Tokens = r.log.Logger(slog.LevelDebug), tokens()
		if configure != nil {
			configure(c)
		}
	}})
	return r
}

func (r *rig) certsDir() string { return filepath.Dir(r.ClientConfig().TLS.CAFile) }

func (r *rig) identity(role pki.Role, name string) pki.Identity {
	return pki.Identity{Cluster: r.ClientConfig().Cluster, Role: role, Name: name}
}

// holding is the config of a client with a certificate from the authority in dir, which trusts the cluster's.
func (r *rig) holding(dir string, id pki.Identity) client.Config {
	config := r.ClientConfig()
	files := issue(r.t, dir, id, time.Hour)
	config.TLS.CertFile, config.TLS.KeyFile = files.CertFile, files.KeyFile
	return config
}

// issue makes the authority, and the certificate, if there is none.
func issue(t *testing.T, dir string, id pki.Identity, life time.Duration) lockstep.TLS {
	if !pki.HasAuthority(dir) {
		_, err := pki.NewAuthority(dir, id.Cluster)
		require.NoError(t, err)
	}
	authority, err := pki.OpenAuthority(dir)
	require.NoError(t, err)
	if !authority.Has(id) {
		_, err = authority.Issue(id, life)
		require.NoError(t, err)
	}
	return pki.FilesIn(dir, id)
}

// anonymous trusts the cluster, and has no credentials.
func (r *rig) anonymous() client.Config {
	config := r.ClientConfig()
	config.TLS.CertFile, config.TLS.KeyFile = "", ""
	return config
}

func withToken(t *testing.T, config client.Config, token string) client.Config {
	config.TokenFile = filepath.Join(t.TempDir(), "token")
	write(t, config.TokenFile, token+"\r\n")
	return config
}

func write(t *testing.T, path, text string) {
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
}

func read(t *testing.T, path string) string {
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(text)
}

func dial(t *testing.T, config client.Config) *client.Session {
	t.Helper()
	s, err := client.Dial(t.Context(), config)
	require.NoError(t, err)
	t.Cleanup(func() { _ = s.Close(t.Context()) })
	return s
}

// dialError also requires that the client did not just try until its time was up.
func dialError(t *testing.T, config client.Config) error {
	t.Helper()
	s, err := client.Dial(t.Context(), config)
	if err == nil {
		assert.NoError(t, s.Close(t.Context()))
	}
	require.NotErrorIs(t, err, client.ErrUnavailable)
	return err
}

func call(t *testing.T, s *client.Session, text string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	replies, err := s.Call(ctx, []byte(text))
	require.NoError(t, err)
	require.Len(t, replies, 1)
	return string(replies[0])
}

func principalOf(t *testing.T, s *client.Session) string {
	t.Helper()
	return call(t, s, "")
}

func startNode(ctx context.Context, t *testing.T, config cluster.Config) *cluster.Node {
	t.Helper()
	node, err := cluster.Start(ctx, config, newWhoami)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, node.Close()) })
	return node
}

func startError(ctx context.Context, t *testing.T, config cluster.Config) error {
	node, err := cluster.Start(ctx, config, newWhoami)
	if err == nil {
		assert.NoError(t, node.Close())
	}
	return err
}

// initialized is the configs of a new cluster, which write to one log, and that of an ordinary client.
func initialized(t *testing.T, initialize func(string, int) (cluster.Layout, error), nodes int) (configs []cluster.Config, clients client.Config, log *testkit.Log) {
	r := testrig.FromInit(t, initialize, nodes, nil)
	clients, err := client.LoadConfig(r.Layout.Client)
	require.NoError(t, err)
	return r.AllConfigs(), clients, &r.Log
}
