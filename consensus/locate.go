package consensus

import (
	"context"
	"encoding/json"
	"time"

	"github.com/lockstep-rsm/lockstep/consensus/members/gossip"
	"github.com/lockstep-rsm/lockstep/internal/auth"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

// Locator answers the requests of wire.CommandLocate.
type Locator interface {
	Serve(ctx context.Context, call LocatorCall) (any, error)
	// Run asks other locators until the context ends.
	Run(ctx context.Context)
	// Sites is shown in the status.
	Sites() []wire.SiteStatus
}

// LocatorCall is a request whose sender is known, and that has yet to be authorised.
type LocatorCall struct {
	wire.LocatorRequest
	Principal auth.Principal
	// Member is set, in place of Principal, for a node that has shown a member's certificate.
	Member    ids.Member
	Heartbeat time.Duration
	// Authorize returns the error to give if the request is refused.
	Authorize func(auth.Action) error
	// Waiting keeps the client from giving up. Like Authorize, it may be called only on Serve's goroutine.
	Waiting func()
}

func (m *Module) serveLocate(call *adminCall) (any, error) {
	c := LocatorCall{Principal: call.who, Member: call.member, Heartbeat: m.keepalive(), Waiting: func() { sayWait(call.conn) }}
	if err := call.decode(&c.LocatorRequest); err != nil {
		return nil, err
	}
	if err := m.checkCluster(ids.Cluster{Incarnation: c.Incarnation}); err != nil {
		return nil, err
	}
	c.Authorize = func(action auth.Action) error {
		if c.Member != 0 {
			return nil // as on the peer port, the rules and hooks for clients have no say
		}
		return m.authorize(call.conn, auth.Request{Principal: call.who, Action: action, Kind: c.Kind})
	}
	return m.config.Locator.Serve(call.ctx, c)
}

// asksLocator tells the one request for which a member's certificate is good on the client port.
func asksLocator(first wire.Frame) bool {
	var request wire.AdminRequest
	return first.Kind == schema.BodyAdmin && json.Unmarshal(first.Admin(), &request) == nil && request.Command == wire.CommandLocate
}

// View returns the newest view that this node has heard of, and a channel that is closed at the next.
func (m *Module) View() (wire.View, <-chan struct{}) { return m.config.Gossip.View() }

// gossiper is the module as its keeper sees it.
type gossiper struct{ *Module }

func (g gossiper) Condition() gossip.Condition {
	state, progress := g.view.get(), g.link.Progress()
	caughtUp, lag := g.caughtUp()
	return gossip.Condition{
		Term: state.term, Leader: state.leader, Ready: state.leader != 0 && progress.Term == state.term,
		Serving: !g.diverged() && caughtUp && lag <= maxLag,
		Load:    g.readers.Load() + g.sessionConnections.Load(), History: progress.History.Incarnation,
	}
}
