package workload

import (
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/lockstep-rsm/lockstep/bench/internal/torture/history"
	"github.com/lockstep-rsm/lockstep/cluster/client"
)

// gateway holds a named session with manual acks. To record a reply is to store it, so after a kill the
// next process finds its place in the record. It also takes the session over from itself, while the old
// holder is still connected and has messages on their way.
type gateway struct {
	*user
	// generation counts the sessions that have ended, each of which had a name of its own.
	generation int
	id         client.SessionID
	stored     uint64
}

func init() {
	addKind(kind{name: "gateway", run: func(ctx context.Context, u *user) (err error) {
		g := recallGateway(u)
		var old *client.Session
		for err == nil && (g.id != 0 || !u.isFinishing()) {
			old, err = g.hold(ctx, old)
		}
		if old != nil {
			old.Detach()
		}
		return err
	}})
}

func recallGateway(u *user) *gateway {
	g, ended := &gateway{user: u}, history.Of[Ended](u.past)
	var ids []client.SessionID
	for _, opened := range history.Of[Opened](u.past) {
		if opened.Client == u.name && !slices.Contains(ids, opened.Session) {
			ids, g.id = append(ids, opened.Session), opened.Session
			if slices.ContainsFunc(ended, func(e Ended) bool { return e.Session == g.id }) {
				g.generation, g.id = g.generation+1, 0
			}
		}
	}
	for _, received := range history.Of[Received](u.past) {
		if received.Session == g.id {
			g.stored = received.Reply.Number
		}
	}
	return g
}

func (g *gateway) sessionName() string { return fmt.Sprintf("%s-%d", g.name, g.generation) }

// request is the same for every holder, as the line of a file of orders would be.
func (g *gateway) request(number uint64) Request {
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(g.sessionName())) // it never fails
	return anyRequest(rand.New(rand.NewPCG(hash.Sum64(), number)))
}

// hold takes the session over and uses it for a while. It returns the holder, unless the session has ended.
func (g *gateway) hold(ctx context.Context, old *client.Session) (*client.Session, error) {
	config := g.cluster
	config.Session = client.SessionConfig{Name: g.sessionName(), ManualAcks: true, FirstReply: g.stored + 1}
	inner, err := g.dial(ctx, config)
	if old != nil {
		old.Detach()
	}
	if errors.Is(err, client.ErrNoSession) {
		// An earlier holder saw it through to its end. The checks see whether that is so.
		g.end(Ended{Session: g.id, Unknown: math.MaxUint32, RepliesLost: true})
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	if g.id != 0 && g.id != inner.ID() {
		return inner, fmt.Errorf("the name of session %d has led to session %d", g.id, inner.ID())
	}
	g.id = inner.ID()
	g.record(Opened{Client: g.name, Session: g.id, Name: config.Session.Name})
	s := &session{user: g.user, inner: inner, sent: inner.Applied()}
	s.confirm(false)

	storing, stop := context.WithCancel(ctx)
	defer stop()
	stopped := make(chan error, 1)
	go func() { stopped <- g.store(storing, inner) }()
	for err == nil && g.random.IntN(40) > 0 && (g.random.IntN(2) > 0 || g.pause(ctx, 1)) {
		err = s.send(ctx, g.request(s.sent+1))
		if err == nil && s.sent%streamWindow == 0 {
			err = s.flush(ctx)
		}
	}
	if err != nil || g.isFinishing() {
		s.close(ctx)
	} else {
		stop()
	}
	// The Dial of a holder that is long gone can still arrive, and supersede this one.
	switch err := <-stopped; {
	case ctx.Err() != nil:
		return inner, ctx.Err()
	case errors.Is(err, context.Canceled), errors.Is(err, client.ErrSuperseded):
		return inner, nil
	default:
		s.close(ctx)
		ended, err := endOf(inner, err)
		if err == nil {
			g.end(ended)
		}
		return nil, err
	}
}

func (g *gateway) end(e Ended) {
	g.record(e)
	g.generation, g.id, g.stored = g.generation+1, 0, 0
}

func (g *gateway) store(ctx context.Context, inner *client.Session) error {
	for {
		got, err := inner.Receive(ctx)
		if err != nil {
			return err
		}
		g.record(Received{At: history.Now(), Session: inner.ID(), Reply: decodeReply(got.Payload)})
		if g.stored, err = got.Number, inner.Ack(got.Number); err != nil {
			return err
		}
	}
}
