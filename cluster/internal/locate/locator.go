// Package locate runs a node's locator. It answers the requests that say where things are, its own and those of the
// user's handlers. It also asks: the node's seeds for members that are out of touch, and other sites for their views.
package locate

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"sync"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/cluster/auth"
	"github.com/lockstep-rsm/lockstep/cluster/locator"
	"github.com/lockstep-rsm/lockstep/consensus/members/gossip"
	"github.com/lockstep-rsm/lockstep/internal/accept"
	"github.com/lockstep-rsm/lockstep/internal/access"
	"github.com/lockstep-rsm/lockstep/internal/settings"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

const (
	callTimeout = 5 * time.Second
	// maxCalls bounds each kind by itself, so that a handler which never returns takes nothing from the others.
	maxCalls = 256
	// waitingInterval is well within the silence at which a client tries another node.
	waitingInterval = 500 * time.Millisecond
)

// Config is what a locator is made of.
type Config struct {
	Self     wire.Announcement
	Founders []lockstep.MemberID
	Settings wire.SharedSettings
	Gossip   *gossip.Keeper
	Handlers map[string]locator.Handler
	// Seeds is nil for a node without any.
	Seeds  *Seeds
	Sites  []Site
	Store  gossip.Store
	Logger *slog.Logger
}

// Call is a request whose sender is known, and that has yet to be authorised.
type Call struct {
	wire.LocatorRequest
	Principal auth.Principal
	// Member is set, in place of Principal, for a node that has shown a member's certificate.
	Member    lockstep.MemberID
	Heartbeat time.Duration
	// Authorize returns the error to give if the request is refused.
	Authorize func(auth.Action) error
	// Waiting keeps the client from giving up. Like Authorize, it may be called only on Serve's goroutine.
	Waiting func()
}

// Locator is one node's. Any goroutine may use it.
type Locator struct {
	config   Config
	kinds    map[string]*kind
	sites    sites
	warnings accept.ThrottledLog
}

// request adds what only the built-in handlers need.
type request struct {
	locator.Request
	heartbeat time.Duration
}

type kind struct {
	serve  func(context.Context, request) (any, error)
	public bool
	// calls has those that are running, those that were given up too.
	calls access.Places
}

// New takes Handlers that have passed CheckHandlers.
func New(c Config) (*Locator, error) {
	l := &Locator{config: c}
	l.kinds = l.builtIn()
	for name, handler := range c.Handlers {
		serve := func(ctx context.Context, r request) (any, error) { return handler.Serve(ctx, r.Request) }
		l.kinds[name] = &kind{serve: serve, public: handler.Public}
	}
	return l, l.loadSites()
}

func (l *Locator) builtIn() map[string]*kind {
	return map[string]*kind{
		wire.KindServer: {serve: l.locateServer, public: true},
		wire.KindPeer:   {serve: l.locatePeers},
		wire.KindSite:   {serve: l.exchangeViews, public: true},
	}
}

// CheckHandlers refuses one that has a bad name, or that of a handler which every node has.
func CheckHandlers(handlers map[string]locator.Handler) error {
	for name, handler := range handlers {
		switch err := wire.CheckLabel("Handlers", name); {
		case err != nil:
			return err
		case handler.Serve == nil:
			return settings.Bad("Handlers", "%q has no Serve", name)
		case new(Locator).builtIn()[name] != nil:
			return settings.Bad("Handlers", "every node has a handler for %q already", name)
		}
	}
	return nil
}

// Run asks the seeds and the other sites until the context ends.
func (l *Locator) Run(ctx context.Context) {
	var running sync.WaitGroup
	if l.config.Seeds != nil {
		running.Go(func() { l.askSeeds(ctx) })
	}
	for _, site := range l.config.Sites {
		running.Go(func() { l.followSite(ctx, site) })
	}
	running.Wait()
}

// Serve answers one request.
func (l *Locator) Serve(ctx context.Context, call Call) (any, error) {
	k, action := l.kinds[call.Kind], auth.ActionLocate
	if k == nil {
		return nil, fmt.Errorf("the node has no handler for %.80q", call.Kind)
	} else if !k.public {
		action = auth.ActionAdminLocate
	}
	if err := call.Authorize(action); err != nil {
		return nil, err
	}
	if len(call.Body) > wire.MaxLocatorBody {
		return nil, fmt.Errorf("the request's body has %d bytes, and may have %d", len(call.Body), wire.MaxLocatorBody)
	}
	if !k.calls.Take(call.Principal.Name, maxCalls) {
		return nil, fmt.Errorf("the handler for %q has %d calls running, which is the limit, or keeps the last places for other principals", call.Kind, maxCalls)
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	view, _ := l.config.Gossip.View()
	done := make(chan outcome, 1)
	question := locator.Request{Principal: call.Principal, Member: call.Member, Body: call.Body, View: view}
	go l.call(ctx, call.Kind, request{Request: question, heartbeat: call.Heartbeat}, done)
	for ticks := time.Tick(waitingInterval); ; {
		select {
		case o := <-done:
			return o.answer, o.err
		case <-ticks:
			call.Waiting()
		case <-ctx.Done():
			if errors.Is(ctx.Err(), context.DeadlineExceeded) {
				l.warnings.Log(l.config.Logger, "a locator's handler did not answer in time", "kind", call.Kind)
			}
			return nil, fmt.Errorf("the handler for %q did not answer within %v, or before the node stopped", call.Kind, callTimeout)
		}
	}
}

// outcome holds none of the embedder's values, whose methods could panic or hang as well.
type outcome struct {
	answer json.RawMessage
	err    error
}

func (l *Locator) call(ctx context.Context, name string, r request, done chan<- outcome) {
	k, o := l.kinds[name], outcome{err: fmt.Errorf("the handler for %q panicked", name)}
	defer func() {
		if value := recover(); value != nil {
			l.warnings.Log(l.config.Logger, "a locator's handler panicked", "kind", name, "panic", fmt.Sprintf("%v\n%s", value, debug.Stack()))
		}
		k.calls.Leave(r.Principal.Name)
		done <- o
	}()
	answer, err := k.serve(ctx, r)
	var body []byte
	if err == nil {
		body, err = json.Marshal(answer)
	}
	switch {
	case err != nil:
		o = outcome{err: fmt.Errorf("%.1024s", err.Error())}
	case len(body) > wire.MaxLocatorAnswer:
		o = outcome{err: fmt.Errorf("the answer has %d bytes, and may have %d", len(body), wire.MaxLocatorAnswer)}
	default:
		o = outcome{answer: body}
	}
}
