package securitytests

import (
	"context"
	"crypto/ecdsa"
	"crypto/tls"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/pki"
	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

func spellings(secret []byte) []string {
	return []string{string(secret), hex.EncodeToString(secret), base64.RawStdEncoding.EncodeToString(secret), strings.Trim(fmt.Sprintf("%d", secret), "[]")}
}

// openSession speaks the protocol by hand, so that the test knows the session's token.
func openSession(t *testing.T, config client.Config, address string, hello wire.Connect) wire.Frame {
	keys, err := pki.Load(config.TLS, pki.Identity{Cluster: config.Cluster}, new(testkit.Log).Logger(slog.LevelDebug))
	require.NoError(t, err)
	raw, err := net.Dial("tcp", address)
	require.NoError(t, err)
	defer raw.Close()
	conn, err := keys.Connect(raw, 0)
	require.NoError(t, err)
	_, err = conn.Write(slices.Concat([]byte(wire.Magic), []byte{wire.Version}, new(wire.Encoder).Connect(hello)))
	require.NoError(t, err)
	for frames := wire.NewReader(conn); ; {
		frame, err := frames.Next(wire.ControlBytes)
		require.NoError(t, err)
		if frame.Kind != schema.BodyEgress && frame.Kind != schema.BodyWait {
			return frame
		}
	}
}

func TestNoSecretReachesAFileOrALogLine(t *testing.T) {
	t.Parallel()
	const refused, panicky, careless = "refused-\"0123456789\"-abcdef", "panicky-0123456789-abcdef", "careless-0123456789-abcdef"
	var nodeConfig cluster.Config
	var printed testkit.Log
	r := startRig(t, 1, func(c *cluster.Config) {
		c.Authenticator = authenticator(func(_ context.Context, c cluster.Credentials) (cluster.Principal, error) {
			fmt.Fprintf(&printed, "%v %+v %#v %s %q %x", c, c, c.Token, c.Token, c.Token, c.Token)
			printed.Logger(slog.LevelDebug).Info("", "token", c.Token, "credentials", c)
			assert.NoError(t, json.NewEncoder(&printed).Encode(c.Token))
			switch c.Token {
			case refused:
				return cluster.Principal{}, fmt.Errorf("bad token %s, or %q", string(c.Token), string(c.Token))
			case panicky:
				panic(string(c.Token))
			case careless:
				return cluster.Principal{Name: "user " + string(c.Token)}, nil
			}
			return c.Known, nil
		})
		nodeConfig = *c
	})
	for _, token := range []string{refused, panicky, careless} {
		_, err := client.Status(t.Context(), withToken(t, r.anonymous(), token))
		require.Error(t, err)
		fmt.Fprintln(&printed, err)
	}
	bob := withToken(t, r.anonymous(), bobsToken)
	bob.Logger = r.log.Logger(slog.LevelDebug)
	s := dial(t, bob)
	call(t, s, "a message of bob's")
	hello := wire.Connect{Token: [wire.TokenBytes]byte([]byte("the token of one of our sessions")), Connection: 1}
	connected, err := openSession(t, r.ConfigAs("alice"), bob.Addresses[0], hello).Connected()
	require.NoError(t, err)
	hello.Session, hello.Connection = connected.Session, 2
	assert.Equal(t, schema.BodyRefused, openSession(t, r.ConfigAs("mallory"), bob.Addresses[0], hello).Kind, "the token alone resumes nothing")
	_, err = client.Snapshot(t.Context(), withToken(t, r.anonymous(), rootsToken))
	require.NoError(t, err)
	fmt.Fprintf(&printed, "%+v %#v %+v %#v", bob, bob, nodeConfig.Access, nodeConfig)
	assert.Equal(t, fmt.Sprint("session ", s.ID()), fmt.Sprintf("%+v", s), "its fields would show its token")
	r.Stop(1)

	places := map[string]string{"the log lines": r.log.String(), "what was printed": printed.String()}
	var files strings.Builder
	require.NoError(t, filepath.WalkDir(r.Dir(1), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			places[path] = strings.Trim(read(t, path), "\x00")
			files.WriteString(places[path])
		}
		return err
	}))
	require.True(t, strings.Contains(files.String(), "a message of bob's"), "the search can see into the files") //nolint:testifylint // it would print megabytes
	require.Contains(t, r.log.String(), "bad token [secret]")

	pair, err := tls.LoadX509KeyPair(nodeConfig.TLS.CertFile, nodeConfig.TLS.KeyFile)
	require.NoError(t, err)
	key, err := pair.PrivateKey.(*ecdsa.PrivateKey).Bytes()
	require.NoError(t, err)
	secrets := [][]byte{hello.Token[:], key, []byte(strings.Split(read(t, nodeConfig.TLS.KeyFile), "\n")[2]), []byte("0123456789\\")}
	for _, token := range []string{bobsToken, rootsToken, refused, panicky, careless} {
		secrets = append(secrets, []byte(token))
	}
	for place, text := range places {
		for _, secret := range secrets {
			for _, spelling := range spellings(secret) {
				assert.Equal(t, -1, strings.Index(text, spelling), "%q is in %s", spelling, place)
			}
		}
	}
}
