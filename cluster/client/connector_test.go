package client

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/internal/dial"
	"github.com/lockstep-rsm/lockstep/internal/pki"
	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

func fixedToken(context.Context) (string, error) { return "0123456789abcdef", nil }

// farPipe is a connection in memory that claims to lead beyond loopback.
type farPipe struct{ net.Conn }

func (farPipe) RemoteAddr() net.Addr { return &net.TCPAddr{IP: net.IPv4(192, 0, 2, 1)} }

func TestATokenIsNeverSentInTheClearBeyondLoopback(t *testing.T) {
	near, far := net.Pipe()
	heard := inBackground(func() ([]byte, error) { return io.ReadAll(far) })
	connect := func(context.Context, string) (net.Conn, error) { return farPipe{near}, nil }
	_, err := Dial(t.Context(), Config{Addresses: []string{"localhost:7400"}, Token: fixedToken, Dial: connect})
	assert.ErrorIs(t, err, ErrUntrusted)
	text, _ := heard()
	assert.Empty(t, text)
}

func TestATokenThatCannotBeHadIsNamed(t *testing.T) {
	dir, addresses := t.TempDir(), []string{newNode(t).address()}
	empty, exposed := filepath.Join(dir, "empty"), filepath.Join(dir, "exposed")
	require.NoError(t, errors.Join(os.WriteFile(empty, []byte("\n"), 0o600), os.WriteFile(exposed, nil, 0o600), os.Chmod(exposed, 0o644)))
	for want, path := range map[string]string{"it has 0 bytes": empty, "gives other users access": exposed, "no such file": empty + "x", "is not a file": dir} {
		_, err := Dial(t.Context(), Config{Addresses: addresses, TokenFile: path})
		assert.ErrorContains(t, err, want)
		assert.NotErrorIs(t, err, ErrUnavailable)
	}
}

func TestARefusalInTheClearCannotEndASessionUnderTLS(t *testing.T) {
	n, dir := newNode(t), t.TempDir()
	_, err := pki.NewAuthority(dir, "c")
	require.NoError(t, err)
	d, err := newConnector(Config{Cluster: "c", Addresses: []string{n.address()}, TLS: TLS{CAFile: filepath.Join(dir, "ca.pem")}})
	require.NoError(t, err)
	defer d.close()
	for code, heeded := range map[schema.Refusal]bool{schema.RefusalBusy: true, schema.RefusalUnknownSession: false} {
		asked := inBackground(func() (*dial.Conn, error) {
			l, _, err := d.dialer.Open(t.Context(), n.address(), nil)
			return l, err
		})
		p := n.answer()
		p.say(p.Refused(wire.Refused{Code: code}))
		_, err := asked()
		assert.Equal(t, heeded, dial.RefusedWith(err, code))
		assert.Contains(t, []dial.Class{dial.Busy, dial.Mismatch}, dial.Classify(err), "neither ends a search for a cluster that has answered")
	}
}

func TestABusyOrUndecidedNodeHasNotTakenAShutdown(t *testing.T) {
	n := newNode(t)
	stopped := inBackground(func() (Position, error) { return Shutdown(t.Context(), Config{Addresses: []string{n.address()}}) })
	for _, frame := range [][]byte{new(wire.Encoder).Refused(wire.Refused{Code: schema.RefusalBusy}), new(wire.Encoder).Wait()} {
		p := n.answer()
		p.await(schema.BodyAdmin)
		p.say(frame)
		require.NoError(t, p.conn.Close())
	}
	p := n.answer()
	p.say(p.Wait())
	p.say(p.Admin([]byte(`{"result": {"position": 7}}`)))
	position, err := stopped()
	require.NoError(t, err)
	assert.EqualValues(t, 7, position)
}

func TestOneNodeThatDoesNotKnowTheClientDoesNotStopADial(t *testing.T) {
	odd, sound := newNode(t), newNode(t)
	dialed := startDial(t, Config{Addresses: []string{odd.address(), sound.address()}, Token: fixedToken})
	for round := range 3 {
		p := odd.accept()
		p.say(p.Refused(wire.Refused{Code: schema.RefusalUnauthenticated}))
		p = sound.accept()
		if round < 2 {
			p.say(p.Redirect(""))
		} else {
			p.welcome(0, 0)
		}
	}
	_, err := dialed()
	assert.NoError(t, err)
}
