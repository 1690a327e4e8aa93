package securitytests

import (
	"context"
	"net"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/environment"
)

// All sockets here are on loopback. They only claim to be at this address.
var elsewhere = &net.TCPAddr{IP: net.IPv4(192, 0, 2, 1), Port: 7400}

type farListener struct{ net.Listener }

func (farListener) Addr() net.Addr { return elsewhere }

func (l farListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return farConn{Conn: conn, written: new(atomic.Int64)}, err
}

type farConn struct {
	net.Conn
	written *atomic.Int64
}

func (farConn) RemoteAddr() net.Addr { return elsewhere }

func (c farConn) Write(p []byte) (int, error) {
	c.written.Add(int64(len(p)))
	return c.Conn.Write(p)
}

// listeningFar has some of a node's addresses turn out to be beyond loopback.
func listeningFar(t *testing.T, far string) context.Context {
	env := environment.From(t.Context())
	listen := env.Listen
	env.Listen = func(address string) (net.Listener, error) {
		listener, err := listen(address)
		if err == nil && address == far {
			listener = farListener{listener}
		}
		return listener, err
	}
	return environment.With(t.Context(), env)
}

func TestANodeChecksWhatItHasReallyBound(t *testing.T) {
	t.Parallel()
	plain, _, _ := initialized(t, cluster.Init, 2)
	self := plain[0].Members[0]
	for key, address := range map[string]string{"client_address": self.ClientAddress, "peer_address": self.PeerAddress} {
		config := plain[0]
		assert.ErrorContains(t, startError(listeningFar(t, address), t, config), key+`: "`+address+`" is 192.0.2.1:7400 here, which is beyond loopback`)
		config.TrustedNetwork = true
		assert.NoError(t, startError(listeningFar(t, address), t, config))
	}
	secure, _, _ := initialized(t, cluster.InitTLS, 1)
	assert.NoError(t, startError(listeningFar(t, secure[0].Members[0].ClientAddress), t, secure[0]))
}

func TestANodeSendsNothingInTheClearToAPeerThatTurnsOutToBeFar(t *testing.T) {
	t.Parallel()
	configs, _, log := initialized(t, cluster.Init, 2)
	var written atomic.Int64
	env := environment.From(t.Context())
	dialPeer := env.DialPeer
	env.DialPeer = func(ctx context.Context, address string) (net.Conn, error) {
		conn, err := dialPeer(ctx, address)
		return farConn{Conn: conn, written: &written}, err
	}
	for _, config := range configs {
		startNode(environment.With(t.Context(), env), t, config)
	}
	awaitWarning(t, log, "is 192.0.2.1:7400 here, which is beyond loopback", nil)
	assert.Zero(t, written.Load())
}

func TestATokenFromAfarIsNotTakenWithoutTLS(t *testing.T) {
	t.Parallel()
	configs, clients, _ := initialized(t, cluster.Init, 1)
	configs[0].TrustedNetwork, configs[0].Access.Tokens = true, tokens()
	startNode(listeningFar(t, clients.Addresses[0]), t, configs[0])
	err := dialError(t, withToken(t, clients, bobsToken))
	assert.ErrorIs(t, err, client.ErrDenied)
	assert.ErrorContains(t, err, "not taken without TLS")
}

// These configs are only loaded.
func TestWhatAConfigNeedsToLeaveLoopback(t *testing.T) {
	t.Parallel()
	const (
		far    = "cluster: equities\ndir: data\nmembers: [{id: 1, client_address: \"node1.example:7400\"}]\n"
		secure = "tls: {ca_file: ca.pem, cert_file: 1.pem, key_file: 1.key}\n"
		rules  = "access:\n  streams:\n    - {principals: ['*'], read: [depth]}\n"
	)
	path := filepath.Join(t.TempDir(), "node.yaml")
	for text, want := range map[string]string{
		far:                             "line 3: members[0].client_address: \"node1.example:7400\" is beyond loopback",
		far + "tls:\n":                  "is beyond loopback",
		far + "access_file: a.yaml\n":   "is beyond loopback",
		far + "trusted_network: true\n": "",
		far + secure:                    "",
		far + secure + rules:            "",
		far + "trusted_network: true\naccess_file: a.yaml\n": "tokens need a tls section",
		far + "trusted_network: true\n" + rules:              "line 5: access: these rules would have no effect",
		far + secure + rules + "access_file: a.yaml\n":       "line 8: access_file: give either this or access",
		"dir: data\n" + secure:                               "cluster: a name is required with TLS",
		"dir: data\ncluster: a b\n" + secure:                 "line 2: cluster: TLS needs a cluster name of letters",
	} {
		write(t, path, text)
		if _, err := cluster.LoadConfig(path); want == "" {
			require.NoError(t, err, text)
		} else {
			assert.ErrorContains(t, err, want)
		}
	}
}
