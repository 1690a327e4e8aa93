package client

import (
	"context"
	"encoding/binary"
	"io"
	"math"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/internal/run"
	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

// node is a port whose side of the protocol the test speaks, frame by frame.
type node struct {
	t        *testing.T
	listener net.Listener
}

type peer struct {
	t      *testing.T
	conn   net.Conn
	frames *wire.Reader
	hello  wire.Connect
	wire.Encoder
}

func newNode(t *testing.T) *node {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return &node{t: t, listener: listener}
}

func (n *node) address() string { return n.listener.Addr().String() }

// accept returns the next session's connection. It hangs up on questions for the locator.
func (n *node) accept() *peer {
	for {
		p := n.next()
		_, _ = io.ReadFull(p.conn, make([]byte, len(wire.Magic)+1)) // the next read fails too
		frame, err := p.frames.Next(wire.ControlBytes + wire.MaxCredentialBytes)
		if err == nil && frame.Kind == schema.BodyCredentials {
			frame, err = p.frames.Next(wire.ControlBytes)
		}
		if err == nil && frame.Kind == schema.BodyConnect {
			p.hello, err = frame.Connect()
			require.NoError(n.t, err)
			return p
		}
		_ = p.conn.Close()
	}
}

func (n *node) answer() *peer {
	p := n.next()
	_, err := io.ReadFull(p.conn, make([]byte, len(wire.Magic)+1))
	require.NoError(n.t, err)
	return p
}

func (n *node) next() *peer {
	conn, err := n.listener.Accept()
	require.NoError(n.t, err)
	n.t.Cleanup(func() { _ = conn.Close() })
	require.NoError(n.t, conn.SetDeadline(time.Now().Add(time.Minute)))
	return &peer{t: n.t, conn: conn, frames: wire.NewReader(conn)}
}

func (p *peer) say(frame []byte) {
	_, err := p.conn.Write(frame)
	require.NoError(p.t, err)
}

// welcome asks for keepalives so rarely that none comes, and none is missed.
func (p *peer) welcome(applied, credit uint64) {
	p.say(p.Connected(wire.Connected{Session: 1, Applied: applied, MaxMessageBytes: 1 << 20, Keepalive: time.Hour, Heartbeat: time.Hour, FirstReply: 1, AckBytes: 1 << 30}))
	p.say(p.Egress(wire.Egress{Applied: applied, Credit: credit}))
}

func (p *peer) await(kind schema.Body) wire.Frame {
	for {
		frame, err := p.frames.Next(1 << 30)
		require.NoError(p.t, err)
		if frame.Kind == kind {
			return frame
		}
	}
}

func (p *peer) ingress() wire.Ingress {
	in, err := p.await(schema.BodyIngress).Ingress(1 << 30)
	require.NoError(p.t, err)
	return in
}

// messages reads up to a message, and returns all that it read by number.
func (p *peer) messages(last uint64) map[uint64]string {
	got := map[uint64]string{}
	for got[last] == "" {
		for messages := p.ingress().Messages; messages.Count > 0; {
			number := messages.First
			got[number] = string(messages.Next())
		}
	}
	return got
}

type reply struct {
	cause   uint64
	payload string
}

func replies(first uint64, all ...reply) run.Run {
	q := run.NewQueue(first - 1)
	for _, r := range all {
		item := q.Append(wire.CauseBytes + len(r.payload))
		binary.LittleEndian.PutUint64(item, r.cause)
		copy(item[wire.CauseBytes:], r.payload)
	}
	return q.Take(math.MaxInt)
}

type outcome[T any] struct {
	value T
	err   error
}

// inBackground returns a function that waits for the result of f.
func inBackground[T any](f func() (T, error)) func() (T, error) {
	done := make(chan outcome[T], 1)
	go func() {
		value, err := f()
		done <- outcome[T]{value, err}
	}()
	return func() (T, error) {
		o := <-done
		return o.value, o.err
	}
}

func startDial(t *testing.T, config Config) func() (*Session, error) {
	return inBackground(func() (*Session, error) {
		s, err := Dial(t.Context(), config)
		if err == nil {
			context.AfterFunc(t.Context(), func() { _ = s.Close(t.Context()) })
		}
		return s, err
	})
}

func connected(t *testing.T, credit uint64) (*Session, *node, *peer) {
	n := newNode(t)
	dialed := startDial(t, Config{Addresses: []string{n.address()}})
	p := n.accept()
	p.welcome(0, credit)
	s, err := dialed()
	require.NoError(t, err)
	return s, n, p
}

func send(t *testing.T, s *Session, texts ...string) {
	for _, text := range texts {
		_, err := s.Send(t.Context(), []byte(text))
		require.NoError(t, err)
	}
}

func receive(t *testing.T, s *Session) Reply {
	r, err := s.Receive(t.Context())
	require.NoError(t, err)
	return r
}
