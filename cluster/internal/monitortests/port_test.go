package monitortests

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/access"
	"github.com/lockstep-rsm/lockstep/internal/environment"
)

const bobsToken, evesToken = "bob-0123456789-abcdefghij", "eve-0123456789-abcdefghij"

// holding checks the node's certificate as Prometheus would, by the name that the manual gives.
func (r *rig) holding(files client.TLS) *http.Client {
	r.T.Helper()
	config := &tls.Config{RootCAs: x509.NewCertPool(), ServerName: r.Clients.Cluster + ".lockstep.invalid"}
	authorities, err := os.ReadFile(r.Clients.TLS.CAFile)
	require.NoError(r.T, err)
	require.True(r.T, config.RootCAs.AppendCertsFromPEM(authorities))
	if files.CertFile != "" {
		pair, err := tls.LoadX509KeyPair(files.CertFile, files.KeyFile)
		require.NoError(r.T, err)
		config.Certificates = []tls.Certificate{pair}
	}
	return &http.Client{Transport: &http.Transport{TLSClientConfig: config}}
}

type noEve struct{}

func (noEve) Authorize(_ context.Context, r cluster.Request) error {
	if r.Principal.Name == "eve" {
		return errors.New("not her")
	}
	return nil
}

func TestWithTLSOnlyTheProbesAnswerAStrangerAndOnlyAdminsSeeEvents(t *testing.T) {
	t.Parallel()
	const secret = "0123456789-abcdefghij"
	r := newRig(t, cluster.InitTLS, 1)
	c := r.Configs[1]
	c.AccessFile, c.Authorizer = "", noEve{}
	c.Access.Tokens = []cluster.Token{{Principal: "bob", SHA256: access.HashToken(bobsToken)}, {Principal: "eve", SHA256: access.HashToken(evesToken)}}
	r.start()
	ordinary, err := client.LoadConfig(r.Layout.Client)
	require.NoError(t, err)
	nobody := r.holding(client.TLS{})

	for _, path := range []string{"livez", "readyz"} {
		r.Await(path+" is well", func() bool { return r.ask(nobody, r.request(1, path)).status == http.StatusOK })
		a := r.ask(nobody, r.request(1, path+"?verbose"))
		assert.Contains(t, []string{"ok\n", "no\n"}, a.body)
		assert.NotContains(t, fmt.Sprint(a.header), r.Clients.Cluster)
	}
	for name, c := range map[string]struct {
		with          *http.Client
		authorization string
		status        int
	}{
		"nothing":                   {nobody, "", http.StatusUnauthorized},
		"an unknown token":          {nobody, "Bearer mal-0123456789-abcdefghij", http.StatusUnauthorized},
		"a token that is too long":  {nobody, "Bearer " + strings.Repeat("x", 9000), http.StatusUnauthorized},
		"a member's certificate":    {r.holding(r.Configs[1].TLS), "", http.StatusUnauthorized},
		"another CA's certificate":  {r.holding(newRig(t, cluster.InitTLS, 1).Clients.TLS), "", http.StatusUnauthorized},
		"one whom the hook refuses": {nobody, "Bearer " + evesToken, http.StatusForbidden},
		"a token":                   {nobody, "bearer " + bobsToken, http.StatusOK},
		"a client's certificate":    {r.holding(ordinary.TLS), "", http.StatusOK},
	} {
		for _, path := range []string{"", "metrics"} {
			request := r.request(1, path)
			request.Header.Set("Authorization", c.authorization)
			a := r.ask(c.with, request)
			assert.Equal(t, c.status, a.status, name)
			assert.Equal(t, c.status == http.StatusOK, strings.Contains(a.body, "lockstep_term") || strings.Contains(a.body, "<h2>Members"), name)
			assert.NotContains(t, a.body, "refused an HTTP request", name)
		}
	}
	assert.Equal(t, http.StatusUnauthorized, r.ask(nobody, r.request(1, "livez/../metrics")).status)
	browser := r.request(1, "")
	assert.Contains(t, r.ask(nobody, browser).header.Get("WWW-Authenticate"), "Basic ")
	browser.SetBasicAuth("anyone", bobsToken)
	assert.Contains(t, r.ask(nobody, browser).body, "Events are shown only to admins.")
	page := r.ask(r.holding(r.Clients.TLS), r.request(1, "")).body
	assert.Contains(t, page, "refused an HTTP request")

	plain := r.request(1, "metrics")
	plain.URL.Scheme = "http"
	assert.Equal(t, "this port takes only HTTPS\n", r.ask(http.DefaultClient, plain).body)

	require.NoError(t, r.Nodes[1].Close())
	mark, err := os.ReadFile(filepath.Join(c.Dir, "mark"))
	require.NoError(t, err)
	assert.Contains(t, string(mark), "refused an HTTP request")
	assert.NotContains(t, page+string(mark), secret)
	assert.Zero(t, r.Log.Count(secret))
}

func TestOnLoopbackOnlyTheNodesOwnNamesAreAnsweredAndNothingCanBeChanged(t *testing.T) {
	t.Parallel()
	r := newRig(t, cluster.Init, 1).start()
	for host, answered := range map[string]bool{
		"localhost:80": true, "LOCALHOST": true, "127.0.0.1:1": true, "[::1]:1": true, "[::1]": true,
		"rebound.example": false, "rebound.example:80": false, "localhost.rebound.example": false, "127.0.0.1.rebound.example:80": false,
	} {
		for _, path := range []string{"", "metrics"} {
			request := r.request(1, path)
			request.Host = host // only the header: the connection goes to the node
			a := r.ask(http.DefaultClient, request)
			assert.Equal(t, map[bool]int{true: http.StatusOK, false: http.StatusMisdirectedRequest}[answered], a.status, host)
			assert.Equal(t, answered, strings.Contains(a.body, r.Clients.Cluster), host)
		}
	}
	for method, status := range map[string]int{http.MethodHead: http.StatusOK, http.MethodPost: http.StatusMethodNotAllowed, http.MethodDelete: http.StatusMethodNotAllowed} {
		request := r.request(1, "")
		request.Method = method
		assert.Equal(t, status, r.ask(http.DefaultClient, request).status, method)
	}
	assert.Equal(t, http.StatusNotFound, r.get(1, "debug/pprof/").status)
}

func TestStrangersAreBoundedInNumberTimeAndBytes(t *testing.T) {
	t.Parallel()
	r := newRig(t, cluster.Init, 1)
	r.Configs[1].MaxUnauthenticated = 16
	r.start()
	connect := func(says string) net.Conn {
		conn, err := net.Dial("tcp", r.Configs[1].HTTPAddress)
		require.NoError(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		require.NoError(t, conn.SetDeadline(time.Now().Add(patience)))
		_, _ = io.WriteString(conn, says) // the node may hang up first
		return conn
	}
	outcome := func(conn net.Conn) string {
		said, err := io.ReadAll(conn)
		require.NotErrorIs(t, err, os.ErrDeadlineExceeded)
		return string(said)
	}
	const probe = "GET /livez HTTP/1.1\r\nHost: localhost\r\n"
	assert.Contains(t, outcome(connect(probe+"\r\n")), " 200 ")
	assert.NotContains(t, outcome(connect(probe+"X: "+strings.Repeat("x", 100<<10)+"\r\n\r\n")), " 200 ")

	var idle []net.Conn
	for range 40 {
		idle = append(idle, connect(probe))
	}
	r.Await("a probe gets past them", func() bool { return strings.Contains(outcome(connect(probe+"\r\n")), " 200 ") })
	for _, conn := range idle {
		assert.NotContains(t, outcome(conn), " 200 ")
	}
	assert.Contains(t, r.get(1, "").body, "the HTTP port turns connections away")
}

// elsewhere is a listener on loopback that claims not to be.
type elsewhere struct{ net.Listener }

func (elsewhere) Addr() net.Addr { return &net.TCPAddr{IP: net.IPv4(192, 0, 2, 1), Port: 7600} }

func TestThePortLeavesLoopbackOnlyAsTheOthersMay(t *testing.T) {
	t.Parallel()
	const members = "cluster: c\nid: 1\nmembers: [{id: 1, client_address: 'localhost:1', peer_address: 'localhost:2'}, " +
		"{id: 2, client_address: 'localhost:3', peer_address: 'localhost:4'}]\n"
	for text, want := range map[string]string{
		"http_address: 0.0.0.0:7600":                                                        "line 2: http_address: \"0.0.0.0:7600\" is beyond loopback",
		"http_address: node.example:7600":                                                   "is beyond loopback",
		"http_address: http://localhost:7600":                                               "is not an address",
		"http_address: 7600":                                                                "is not an address",
		members + "http_address: localhost:2":                                               "is used twice",
		"http_address: 0.0.0.0:7600\ntrusted_network: true\naccess_file: a":                 "tokens need a tls section",
		members + "http_address: 0.0.0.0:7600\ntrusted_network: true":                       "",
		members + "http_address: '[::]:7600'\ntls: {ca_file: a, cert_file: b, key_file: c}": "",
	} {
		path := filepath.Join(t.TempDir(), "node.yaml")
		require.NoError(t, os.WriteFile(path, []byte("dir: d\n"+text), 0o600))
		if _, err := cluster.LoadConfig(path); want == "" {
			assert.NoError(t, err, text)
		} else {
			assert.ErrorContains(t, err, want, text)
		}
	}

	r := newRig(t, cluster.Init, 1)
	env := environment.From(r.Ctx)
	env.Listen = func(string) (net.Listener, error) {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		return elsewhere{listener}, err
	}
	r.Ctx = environment.With(r.Ctx, env)
	assert.ErrorContains(t, r.TryStart(1), `http_address: "`+r.Configs[1].HTTPAddress+`" is 192.0.2.1:7600 here, which is beyond loopback`)
}
