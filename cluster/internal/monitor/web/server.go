// Package web is a node's HTTP port, under the rules of its other ports.
//
// A connection carries one request. It passes the same gate and the same handshake as a client's, neither of which
// fits under an http.Server, and it is a stranger until it has said who it is. No connection is left idle.
package web

import (
	"bufio"
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"runtime/debug"
	"sync"
	"time"

	"github.com/lockstep-rsm/lockstep/cluster/auth"
	"github.com/lockstep-rsm/lockstep/internal/accept"
	"github.com/lockstep-rsm/lockstep/internal/access"
	"github.com/lockstep-rsm/lockstep/internal/pki"
)

const (
	// maxRequests are answered at once, besides those for health.
	maxRequests = 16
	// writeTimeout is the time that a caller has to take its answer.
	writeTimeout = 10 * time.Second

	busy = "HTTP/1.1 503 Service Unavailable\r\nConnection: close\r\nContent-Length: 0\r\n\r\n"
)

// Config is what a server is made of.
type Config struct {
	// Listener is closed by the server. Address is what was asked to listen on.
	Listener net.Listener
	Address  string
	// Keys is nil without TLS.
	Keys               *pki.Keys
	Guard              *access.Guard
	MaxUnauthenticated int
	// Probes are paths that anyone may ask for. They must not block, and tell nothing but yes or no.
	Probes map[string]func() bool
	// Pages are paths for the principals that may ask for the status.
	Pages  map[string]Page
	Logger *slog.Logger
}

// Page answers a request. May says whether its principal is allowed some further action.
type Page func(w http.ResponseWriter, r *http.Request, may func(auth.Action) bool)

// Server serves until Close.
type Server struct {
	config   Config
	gate     *accept.Gate
	register *access.Register
	requests access.Places
	warnings accept.ThrottledLog

	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup
}

// Serve returns at once.
func Serve(c Config) *Server {
	s := &Server{config: c, gate: accept.NewGate(c.MaxUnauthenticated, []byte(busy)), register: access.NewRegister(c.Guard, c.Keys, c.Logger)}
	s.ctx, s.stop = context.WithCancel(context.Background())
	s.running.Go(func() { s.register.Run(s.ctx) })
	s.running.Go(func() {
		accept.Loop(s.ctx, accept.GuardDescriptors(c.Listener, accept.Client, c.Logger), c.Logger, s.accept)
	})
	return s
}

// Close hangs up on everyone. No page or probe is called after it returns.
func (s *Server) Close() {
	s.stop()
	_ = s.config.Listener.Close()
	s.running.Wait()
}

func (s *Server) accept(conn net.Conn) {
	stranger := s.gate.Enter(conn)
	if stranger == nil || stranger.Displaced {
		s.warnings.Log(s.config.Logger, "the HTTP port turns connections away, since max_unauthenticated is reached", "latest", conn.RemoteAddr().String())
	}
	if stranger == nil {
		return
	}
	s.running.Go(func() {
		defer conn.Close()
		defer func() { _ = stranger.Leave() }()
		defer context.AfterFunc(s.ctx, func() { _ = conn.Close() })()
		if err := s.serve(stranger); err != nil {
			s.config.Logger.Debug("lost an HTTP client", "from", conn.RemoteAddr().String(), "error", err)
		}
	})
}

func (s *Server) serve(stranger *accept.Stranger) (err error) {
	var conn net.Conn = stranger
	var secured *pki.Conn
	if s.config.Keys != nil {
		stranger.Compute(func() { secured, err = s.config.Keys.Accept(stranger) })
		if plain, ok := errors.AsType[*pki.NotTLS](err); ok {
			// The request is read first, or else the close would reset the connection and lose the answer.
			request, _ := http.ReadRequest(bufio.NewReader(plain.Said))
			return text(http.StatusBadRequest, "this port takes only HTTPS").send(conn, request)
		} else if err != nil {
			return err
		}
		conn = secured
	}
	reader := bufio.NewReader(conn)
	if first, err := reader.Peek(1); err != nil {
		return err
	} else if pki.LooksLikeTLS(first[0]) {
		return text(http.StatusBadRequest, "this port takes only plain HTTP").send(conn, nil)
	}
	// Its errors quote the request, which may hold a token.
	request, err := http.ReadRequest(reader)
	if err != nil {
		return text(http.StatusBadRequest, "the request is malformed, too large or too slow").send(conn, nil)
	}
	if answer := s.answerStranger(request, conn); answer != nil {
		return answer.send(conn, request)
	}
	if err := stranger.Leave(); err != nil {
		return err
	}
	permit, refusal := s.admit(request, conn, secured)
	if refusal != nil {
		return refusal.send(conn, request)
	}
	defer permit.Close()
	name := permit.Principal().Name
	if !s.requests.Take(name, maxRequests) {
		return text(http.StatusServiceUnavailable, "too many requests are being answered; try again").send(conn, request)
	}
	defer s.requests.Leave(name)
	return s.answer(request, permit).send(conn, request)
}

// answerStranger returns nil for a request that needs credentials.
func (s *Server) answerStranger(request *http.Request, conn net.Conn) *response {
	switch probe := s.config.Probes[request.URL.Path]; {
	case request.Method != http.MethodGet && request.Method != http.MethodHead:
		return text(http.StatusMethodNotAllowed, "this port is read-only").with("Allow", "GET, HEAD")
	case probe != nil && probe():
		return text(http.StatusOK, "ok")
	case probe != nil:
		return text(http.StatusServiceUnavailable, "no")
	case s.config.Keys == nil && !accept.BeyondLoopback(conn.LocalAddr()) && !isOwnHost(request.Host, s.config.Address):
		return text(http.StatusMisdirectedRequest, "on loopback, ask for localhost, an IP address or the host in http_address")
	}
	return nil
}

// answer keeps a page's panic from ending a process that trades.
func (s *Server) answer(request *http.Request, permit *access.Permit) (answer *response) {
	defer func() {
		if value := recover(); value != nil {
			s.warnings.Log(s.config.Logger, "a page has panicked", "panic", value, "stack", string(debug.Stack()))
			answer = text(http.StatusInternalServerError, "the page has failed; see the node's log")
		}
	}()
	page := s.config.Pages[request.URL.Path]
	if page == nil {
		return text(http.StatusNotFound, "there are /, /metrics, /livez and /readyz")
	}
	answer = newResponse(http.StatusOK)
	page(answer, request.WithContext(s.ctx), func(action auth.Action) bool { return s.authorize(permit, action) == nil })
	return answer
}
