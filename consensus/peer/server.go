package peer

import (
	"context"
	"fmt"
	"net"
	"sync"

	"github.com/lockstep-rsm/lockstep/internal/ids"
)

const maxNameBytes = 256

// Server answers other members' calls. The zero value has no methods.
type Server struct {
	// Admit, if set before the first call, may refuse each new call.
	Admit func() error

	mu      sync.Mutex
	methods map[string]func(ctx context.Context, from ids.Replica, c *codec) error
	// called, unless it is nil, is closed at the next call.
	called chan struct{}
}

// HandleStream has a server call serve with each request. The context ends with the call, which the server notices
// between two requests, or when send fails. Send keeps no reference to its answer.
func (m Method[Q, A]) HandleStream(s *Server, serve func(ctx context.Context, from ids.Replica, request Q, send func(A) error) error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.methods == nil {
		s.methods = map[string]func(context.Context, ids.Replica, *codec) error{}
	}
	s.methods[m.Name] = func(ctx context.Context, from ids.Replica, c *codec) error {
		send := func(answer A) error { return c.send(&answer) }
		for {
			var request Q
			if err := c.receive(&request, m.MaxBytes); err != nil {
				return err
			}
			if err := serve(ctx, from, request, send); err != nil {
				return err
			}
		}
	}
}

// Handle is HandleStream for a method that has one answer to each request.
func (m Method[Q, A]) Handle(s *Server, serve func(ctx context.Context, from ids.Replica, request Q) (A, error)) {
	m.HandleStream(s, func(ctx context.Context, from ids.Replica, request Q, send func(A) error) error {
		answer, err := serve(ctx, from, request)
		if err != nil {
			return err
		}
		return send(answer)
	})
}

// Serve answers one call, and returns why it has ended. The caller closes the connection.
func (s *Server) Serve(ctx context.Context, conn net.Conn, from ids.Replica) error {
	c := newCodec(conn)
	var name string
	if err := c.receive(&name, maxNameBytes); err != nil {
		return err
	}
	s.mu.Lock()
	method := s.methods[name]
	if s.called != nil {
		close(s.called)
		s.called = nil
	}
	s.mu.Unlock()
	if method == nil {
		return fmt.Errorf("member %d has called the unknown method %q", from.Member(), name)
	}
	if s.Admit != nil {
		if err := s.Admit(); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	return method(ctx, from, c)
}

func (s *Server) nextCall() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.called == nil {
		s.called = make(chan struct{})
	}
	return s.called
}
