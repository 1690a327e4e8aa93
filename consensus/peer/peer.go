// Package peer is the one way in which members talk to each other outside Raft: typed calls.
//
// A call has a connection of its own, which the transport has authenticated. The caller sends the method's name and
// then any number of requests. The other member takes them in turn, and may send any number of answers to each.
// Everything is encoded with encoding/gob. An error on either side closes the connection.
package peer

import (
	"context"
	"net"

	"github.com/lockstep-rsm/lockstep"
)

// Dialer opens a connection to another member's Server. The context bounds the dial.
type Dialer func(ctx context.Context, to lockstep.MemberID) (net.Conn, error)

// Method is one kind of call, with requests of type Q and answers of type A. If a pointer to either type has a method
// Validate() error, whatever arrives must pass it.
type Method[Q, A any] struct {
	Name string
	// MaxBytes bounds each request and each answer. The default is 64 KiB.
	MaxBytes int
}

// Open starts a call. The stream ends with the context, or when it is closed.
func (m Method[Q, A]) Open(ctx context.Context, dial Dialer, to lockstep.MemberID) (*Stream[Q, A], error) {
	conn, err := dial(ctx, to)
	if err != nil {
		return nil, err
	}
	s := &Stream[Q, A]{codec: newCodec(conn), maxBytes: m.MaxBytes}
	s.detach = context.AfterFunc(ctx, func() { _ = conn.Close() })
	// The name waits in the buffer, and leaves with the first request.
	if err := s.codec.encoder.Encode(m.Name); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// Call sends one request, and returns the first answer.
func (m Method[Q, A]) Call(ctx context.Context, dial Dialer, to lockstep.MemberID, request Q) (answer A, err error) {
	s, err := m.Open(ctx, dial, to)
	if err != nil {
		return answer, err
	}
	defer s.Close()
	return s.Ask(request)
}

// Stream is the caller's end of a call. One goroutine may send while another receives.
type Stream[Q, A any] struct {
	codec    *codec
	maxBytes int
	detach   func() bool
}

// Send writes a request. It keeps no reference to it.
func (s *Stream[Q, A]) Send(request Q) error { return s.codec.send(&request) }

// Receive reads the next answer. It fails if the peer is silent for IdleTimeout.
func (s *Stream[Q, A]) Receive() (answer A, err error) {
	err = s.codec.receive(&answer, s.maxBytes)
	return answer, err
}

// Ask is Send and then Receive.
func (s *Stream[Q, A]) Ask(request Q) (answer A, err error) {
	if err := s.Send(request); err != nil {
		return answer, err
	}
	return s.Receive()
}

// AwaitEnd is for a method that has no answers, in place of Receive. It returns once the connection has ended.
func (s *Stream[Q, A]) AwaitEnd() { _, _ = s.codec.socket.Conn.Read(make([]byte, 1)) }

// Close ends the call. It may be called again.
func (s *Stream[Q, A]) Close() {
	s.detach()
	_ = s.codec.socket.Close()
}
