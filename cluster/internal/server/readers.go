package server

import (
	"fmt"
	"slices"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/cluster/auth"
	"github.com/lockstep-rsm/lockstep/consensus/core"
	"github.com/lockstep-rsm/lockstep/internal/accept"
	"github.com/lockstep-rsm/lockstep/internal/access"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/streamstore"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

// Readers serves queries and subscriptions. Each connection has one goroutine, and one request at a time.
type Readers struct {
	Replica *Replica
	Streams *streamstore.Store
	Max     int64

	places access.Places
}

func (s *Readers) serve(c *client) error {
	if !accept.CanSpareDescriptor(c.conn, accept.NewSession) || !s.places.Take(c.who.Name, s.Max) {
		return busy("the node has as many readers as streams.max_readers, or its limit on open files, allows" + orKeeps)
	}
	defer s.places.Leave(c.who.Name)
	if err := c.checkCluster(ids.Cluster{Name: c.first.Read()}); err != nil {
		return err
	}
	r, done, err := s.Replica.greet(c, lockstep.KindReader, "")
	defer done()
	for err == nil {
		err = s.serveRequest(r)
		c.permit.Release()
	}
	return err
}

func (s *Readers) serveRequest(r *reading) error {
	frame, err := r.next(wire.MaxQueryBytes + wire.ControlBytes)
	switch {
	case err != nil:
		return err
	case frame.Kind == schema.BodyQuery:
		return s.query(r, frame)
	case frame.Kind == schema.BodyLocate:
		return s.locate(r, frame)
	case frame.Kind == schema.BodySubscribe:
		return s.subscribe(r, frame)
	}
	return frame.Unexpected()
}

func (s *Readers) query(r *reading, frame wire.Frame) error {
	if err := r.authorize(auth.Request{Action: auth.ActionQuery}); err != nil {
		return err
	}
	request, stale := frame.Query()
	q := &control.Query{Principal: r.who.Name, Admin: r.who.Admin, Request: slices.Clone(request), Answered: make(chan control.Answer, 1)}
	begun, current := time.Now(), true
	if !stale {
		q.Position, current = s.Replica.Reads.Position(r.ctx)
	}
	if !current || s.Replica.Health.Stalled() {
		return r.sendBehind()
	}
	select {
	case s.Replica.Link.Queries <- q:
	default:
		return r.sendBehind()
	}
	keepalives := time.NewTicker(wire.MaxKeepalive)
	defer keepalives.Stop()
	for {
		select {
		case a := <-q.Answered:
			return sendAnswer(r, a)
		case <-keepalives.C:
			// One that the service has begun is waited for: it would take as long on any other replica.
			if time.Since(begun) >= core.CatchUpTime && (q.Claim() || (q.Computed.Load() && len(q.Answered) == 0)) {
				return r.sendBehind()
			}
			if err := r.write(waitFrame); err != nil {
				return err
			}
		}
	}
}

func sendAnswer(r *reading, a control.Answer) error {
	if a.Panic != "" {
		r.warn("the service panicked in OnQuery", "principal", r.who.Name, "panic", a.Panic)
	}
	encoder := wire.BorrowEncoder()
	defer encoder.Return()
	failure := fmt.Sprintf("%.1024s", a.Error)
	return r.deliver(encoder.Answer(wire.Answer{Error: failure, Payload: a.Payload, Position: a.Position, Time: a.Time, Cursors: a.Cursors}), 1)
}
