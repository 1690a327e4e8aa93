// Package locator is the part of a node that says where things are. It answers on the client port, with or
// without a quorum, behind the same TLS and authorisation as any other request.
//
// Each kind of request has one Handler. An embedder adds its own in cluster.Config.Handlers, and calls
// them with client.Ask. Only Handler and Request are for users: package cluster runs the rest.
package locator

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lockstep-rsm/lockstep/consensus"
	"github.com/lockstep-rsm/lockstep/internal/accept"
	"github.com/lockstep-rsm/lockstep/internal/auth"
	"github.com/lockstep-rsm/lockstep/internal/gossip"
	"github.com/lockstep-rsm/lockstep/internal/ids"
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

// Handler answers one kind of request.
type Handler struct {
	// Serve returns an answer that encodes as up to 1 MiB of JSON, or an error whose text the client is told.
	// It is called concurrently, up to 256 times, and has 5 s. A panic fails only its own request.
	Serve func(ctx context.Context, r Request) (any, error)
	// Public opens the kind to every principal. Otherwise it is for admins and members.
	Public bool
}

// Request is a question that has been authorised.
type Request struct {
	// Principal is who asks. It is zero if Member is set.
	Principal auth.Principal
	// Member is set for a node that has shown a member's certificate.
	Member ids.Member
	// Body is up to 3 KiB of JSON, and empty if the client sent none.
	Body json.RawMessage
	// View is the newest that this node has heard of, a client.View. It must not be changed.
	View wire.View

	heartbeat time.Duration
}

// Decode reads the Body, if there is one.
func (r Request) Decode(into any) error {
	if len(r.Body) == 0 {
		return nil
	}
	if err := json.Unmarshal(r.Body, into); err != nil {
		return fmt.Errorf("the request's body: %w", err)
	}
	return nil
}

// Config is what a locator is made of.
type Config struct {
	Self     wire.Announcement
	Founders []ids.Member
	Settings wire.SharedSettings
	Gossip   *gossip.Keeper
	Handlers map[string]Handler
	// Seeds is nil for a node without any.
	Seeds  *Seeds
	Sites  []Site
	Store  gossip.Store
	Logger *slog.Logger
}

// Locator is one node's. Any goroutine may use it.
type Locator struct {
	config     Config
	kinds      map[string]*kind
	sites      sites
	complaints accept.Complaints
}

type kind struct {
	Handler
	// calls counts those that are running, those that were given up too.
	calls atomic.Int64
}

// New takes Handlers that have passed CheckHandlers.
func New(c Config) (*Locator, error) {
	l := &Locator{config: c, kinds: map[string]*kind{}}
	for _, handlers := range []map[string]Handler{c.Handlers, l.builtIn()} {
		for name, handler := range handlers {
			l.kinds[name] = &kind{Handler: handler}
		}
	}
	return l, l.loadSites()
}

func (l *Locator) builtIn() map[string]Handler {
	return map[string]Handler{
		wire.KindServer: {Serve: l.locateServer, Public: true},
		wire.KindPeer:   {Serve: l.locatePeers},
		wire.KindSite:   {Serve: l.exchangeViews, Public: true},
	}
}

// CheckHandlers refuses one that has a bad name, or that of a handler which every node has.
func CheckHandlers(handlers map[string]Handler) error {
	for name, handler := range handlers {
		switch err := wire.CheckLabel("Handlers", name); {
		case err != nil:
			return err
		case handler.Serve == nil:
			return settings.Bad("Handlers", "%q has no Serve", name)
		case new(Locator).builtIn()[name].Serve != nil:
			return settings.Bad("Handlers", "every node has a handler for %q already", name)
		}
	}
	return nil
}

// Run implements consensus.Locator.
func (l *Locator) Run(ctx context.Context) {
	var running sync.WaitGroup
	if l.config.Seeds != nil {
		running.Go(func() { l.seek(ctx) })
	}
	for _, site := range l.config.Sites {
		running.Go(func() { l.follow(ctx, site) })
	}
	running.Wait()
}

// Serve implements consensus.Locator.
func (l *Locator) Serve(ctx context.Context, call consensus.LocatorCall) (any, error) {
	k, action := l.kinds[call.Kind], auth.Locate
	if k == nil {
		return nil, fmt.Errorf("the node has no handler for %.80q", call.Kind)
	} else if !k.Public {
		action = auth.AdminLocate
	}
	if err := call.Authorize(action); err != nil {
		return nil, err
	}
	if len(call.Body) > wire.MaxLocatorBody {
		return nil, fmt.Errorf("the request's body has %d bytes, and may have %d", len(call.Body), wire.MaxLocatorBody)
	}
	if k.calls.Add(1) > maxCalls {
		k.calls.Add(-1)
		return nil, fmt.Errorf("the handler for %q has %d calls running, which is the limit", call.Kind, maxCalls)
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	view, _ := l.config.Gossip.View()
	done := make(chan outcome, 1)
	go l.call(ctx, call.Kind, Request{Principal: call.Principal, Member: call.Member, Body: call.Body, View: view, heartbeat: call.Heartbeat}, done)
	for ticks := time.Tick(waitingInterval); ; {
		select {
		case o := <-done:
			return o.answer, o.err
		case <-ticks:
			call.Waiting()
		case <-ctx.Done():
			if errors.Is(ctx.Err(), context.DeadlineExceeded) {
				l.complaints.Log(l.config.Logger, "a locator's handler did not answer in time", "kind", call.Kind)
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

func (l *Locator) call(ctx context.Context, name string, request Request, done chan<- outcome) {
	k, o := l.kinds[name], outcome{err: fmt.Errorf("the handler for %q panicked", name)}
	defer func() {
		if value := recover(); value != nil {
			l.complaints.Log(l.config.Logger, "a locator's handler panicked", "kind", name, "panic", fmt.Sprintf("%v\n%s", value, debug.Stack()))
		}
		k.calls.Add(-1)
		done <- o
	}()
	answer, err := k.Serve(ctx, request)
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
