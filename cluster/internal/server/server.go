// Package server is a node's client port. It authenticates each connection, and passes it by its first frame to one of
// four parts: sessions, readers, watchers and operators' requests.
package server

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/lockstep-rsm/lockstep/cluster/auth"
	"github.com/lockstep-rsm/lockstep/consensus/core"
	"github.com/lockstep-rsm/lockstep/consensus/members"
	"github.com/lockstep-rsm/lockstep/internal/accept"
	"github.com/lockstep-rsm/lockstep/internal/access"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/measure"
	"github.com/lockstep-rsm/lockstep/internal/pki"
	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/socket"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

const (
	// writeTimeout is the time that a client has to take a frame outside a running session.
	writeTimeout = time.Second
	// spareConnections may be open beyond one for each session and reader allowed.
	spareConnections = 1024
	// orKeeps ends the refusal of a client that access.Places has no place for.
	orKeeps = ", or keeps the last places for other principals"
)

// Server is the port, and the parts that serve it.
type Server struct {
	Cluster ids.Cluster
	// Listener is closed when Run's context ends.
	Listener net.Listener
	// Keys is nil without TLS. MaxUnauthenticated bounds the connections that have not yet said who they are.
	Keys               *pki.Keys
	Guard              *access.Guard
	MaxUnauthenticated int
	Roster             *members.Roster
	Counters           *measure.Counters
	Logger             *slog.Logger

	Sessions  *Sessions
	Readers   *Readers
	Watchers  *Watchers
	Operators *Operators

	// connections are those of sessions and of operators' requests.
	connections access.Places
	register    *access.Register
	warnings    accept.ThrottledLog
}

// Run serves clients until the context ends, and returns once every connection has.
func (s *Server) Run(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	defer s.Listener.Close()
	defer context.AfterFunc(ctx, func() { _ = s.Listener.Close() })()
	s.register = access.NewRegister(s.Guard, s.Keys, s.Logger)
	running.Go(func() { s.register.Run(ctx) })
	if s.Keys != nil {
		running.Go(func() { s.warnOfExpiry(ctx) })
	}
	full := wire.Refused{Code: schema.RefusalBusy, Text: "the node has as many connections that are not yet authenticated as max_unauthenticated allows"}
	gate := accept.NewGate(s.MaxUnauthenticated, new(wire.Encoder).Refused(full))
	accept.Loop(ctx, accept.GuardDescriptors(s.Listener, accept.Client, s.Logger), s.Logger, func(conn net.Conn) {
		stranger := gate.Enter(socket.Wrap(conn))
		if stranger == nil || stranger.Displaced {
			s.warn("the client port turns connections away, since max_unauthenticated is reached", "latest", conn.RemoteAddr().String())
		}
		if stranger == nil {
			return
		}
		running.Go(func() {
			defer conn.Close()
			defer func() { _ = stranger.Leave() }()
			s.serve(ctx, stranger, &running)
		})
	})
}

func (s *Server) warn(message string, attrs ...any) {
	s.warnings.Log(s.Logger, message, attrs...)
}

func (s *Server) serve(ctx context.Context, stranger *accept.Stranger, running *sync.WaitGroup) {
	c := &client{node: ctx, running: running, conn: stranger, cluster: s.Cluster, warn: s.warn}
	c.ctx, c.cancel = context.WithCancelCause(ctx)
	defer c.close()
	detach := context.AfterFunc(ctx, func() { _ = stranger.Close() })
	err := c.identify(stranger, s.Keys, s.register)
	if !detach() {
		return
	}
	if err == nil {
		err = s.dispatch(c)
	}
	s.dismiss(c.conn, err)
}

// dispatch serves an authenticated connection. Each part must call authorize before it does anything.
func (s *Server) dispatch(c *client) error {
	// Readers, watchers and the locator have limits of their own, so that they never take the place of a session.
	switch {
	case c.member != 0:
		return s.Operators.serve(c)
	case c.first.Kind == schema.BodyRead:
		s.Counters.Readers.Add(1)
		defer s.Counters.Readers.Add(-1)
		return s.Readers.serve(c)
	case c.first.Kind == schema.BodyWatch:
		return s.Watchers.serve(c)
	}
	// One principal gets nine tenths, and its quota may allow it every session.
	if limit := s.Sessions.room()*10/9 + s.Readers.Max + spareConnections; !s.connections.Take(c.who.Name, limit) {
		return busy("the node has %d connections, which is its limit"+orKeeps, limit)
	}
	defer s.connections.Leave(c.who.Name)
	s.Counters.Connections.Add(1)
	defer s.Counters.Connections.Add(-1)
	switch c.first.Kind {
	case schema.BodyConnect:
		if err := c.authorize(auth.Request{Action: auth.ActionSession}); err != nil {
			return err
		}
		s.Counters.SessionConnections.Add(1)
		defer s.Counters.SessionConnections.Add(-1)
		return s.Sessions.serve(c)
	case schema.BodyAdmin:
		return s.Operators.serve(c)
	}
	return c.first.Unexpected()
}

// dismiss tells a client why its connection ends, if that is more than a broken line.
func (s *Server) dismiss(conn net.Conn, err error) {
	var (
		encoder   wire.Encoder
		notLeader *core.NotLeader
		refusal   *core.Refusal
	)
	switch {
	case errors.As(err, &notLeader):
		send(conn, encoder.Redirect(s.Roster.Address(notLeader.Leader).Client), writeTimeout)
	case errors.As(err, &refusal):
		if code := refusal.Code; code == schema.RefusalTLSMismatch || code == schema.RefusalUnauthenticated || code == schema.RefusalForbidden {
			s.warn("refused a client: "+code.String(), "from", conn.RemoteAddr().String(), "reason", refusal.Text)
		}
		send(conn, encoder.Refused(wire.Refused(*refusal)), writeTimeout)
	case errors.Is(err, wire.ErrMalformed):
		s.Logger.Debug("refused a client", "from", conn.RemoteAddr().String(), "error", err)
		send(conn, encoder.Refused(wire.Refused{Code: schema.RefusalMalformed, Text: err.Error()}), writeTimeout)
	case errors.Is(err, errHandshake):
		s.Logger.Debug("lost a client", "from", conn.RemoteAddr().String(), "error", err)
	}
}

// send reports whether the frame was written in time.
func send(conn net.Conn, frame []byte, timeout time.Duration) bool {
	err := conn.SetWriteDeadline(time.Now().Add(timeout))
	if err == nil {
		_, err = conn.Write(frame)
	}
	return err == nil
}

func refusef(code schema.Refusal, format string, args ...any) error {
	return &core.Refusal{Code: code, Text: fmt.Sprintf(format, args...)}
}

// busy has the client try again, here or elsewhere.
func busy(format string, args ...any) error { return refusef(schema.RefusalBusy, format, args...) }
